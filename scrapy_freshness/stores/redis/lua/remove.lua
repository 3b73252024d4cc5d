#!lua flags=allow-oom
-- KEYS: the table, the set of tables. ARGV: the table's name, then the names of entries, or none to
-- remove them all.
if #ARGV > 1 then redis.call('HDEL', KEYS[1], unpack(ARGV, 2)) else redis.call('UNLINK', KEYS[1]) end
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('SREM', KEYS[2], ARGV[1]) end
