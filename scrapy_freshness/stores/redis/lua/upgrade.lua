#!lua flags=allow-oom
-- KEYS: the living workers of formats 1 and 2, the entries of those of each, the migration's table
-- and the set of tables. ARGV: that table's name and its entry's. Returns how many old workers live.
local alive_1, alive_2, members_1, members_2, migration, tables = unpack(KEYS)
if redis.call('TYPE', alive_2).ok == 'string' then return 0 end
local living = redis.call('ZCOUNT', alive_2, now(), '+inf')
if redis.call('TYPE', alive_1).ok ~= 'string' then
  living = living + redis.call('ZCOUNT', alive_1, now(), '+inf')
end
if living > 0 then return living end
-- With strings in these keys, no old worker can join, and this script never does its work twice.
redis.call('MSET', alive_1, 'upgraded', alive_2, 'upgraded')
redis.call('DEL', members_1, members_2)
redis.call('SADD', tables, ARGV[1])
redis.call('HSET', migration, ARGV[2], '')
return 0
