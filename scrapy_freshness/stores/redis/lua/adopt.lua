#!lua
-- KEYS: the table, the set of tables, format 2's workers. ARGV: as for put.lua.
-- Once another process has finished the upgrade, a crawl may have changed or removed these entries.
if redis.call('TYPE', KEYS[3]).ok == 'string' then return end
redis.call('SADD', KEYS[2], ARGV[1])
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
