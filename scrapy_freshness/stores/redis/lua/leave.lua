#!lua flags=allow-oom
-- ARGV: worker, the due time of reclaimed pages. The first shard also gets the key of the members.
redis.call('ZREM', alive, ARGV[1])
if KEYS[9] then redis.call('HDEL', KEYS[9], ARGV[1]) end
reclaim(ARGV[1], ARGV[2])
