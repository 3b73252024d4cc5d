#!lua flags=allow-oom
-- KEYS: format 1's living workers and their roll, the migration's table, the set of tables.
-- ARGV: that table's name, then its entry's name and data. Returns how many old workers live.
local old_alive, old_roll, migration, tables = unpack(KEYS)
if redis.call('TYPE', old_alive).ok == 'string' then return 0 end
local living = redis.call('ZCOUNT', old_alive, now(), '+inf')
if living > 0 then return living end
-- With a string in this key, no old worker can join, and this script never does its work twice.
redis.call('SET', old_alive, 'upgraded')
redis.call('DEL', old_roll)
redis.call('SADD', tables, ARGV[1])
redis.call('HSET', migration, ARGV[2], ARGV[3])
return 0
