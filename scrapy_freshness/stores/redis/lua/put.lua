#!lua
-- KEYS: the table, the set of tables. ARGV: the table's name, then an entry's name and its data.
redis.call('SADD', KEYS[2], ARGV[1])
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
