#!lua
-- ARGV: keys, then as many due times.
local dead, count = dead_holders(), #ARGV / 2
for i = 1, count do
  local holder = redis.call('ZSCORE', leases, ARGV[i])
  if not holder or dead[holder] then
    redis.call('ZADD', queue, ARGV[count + i], ARGV[i])
    if holder then redis.call('ZREM', leases, ARGV[i]) end
  end
end
