#!lua
-- KEYS: the table, the set of tables. ARGV: the table's name, the entry's, the new data, and the old
-- unless there is to be no entry.
if redis.call('HGET', KEYS[1], ARGV[2]) ~= (ARGV[4] or false) then return {0} end
redis.call('SADD', KEYS[2], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
return {1}
