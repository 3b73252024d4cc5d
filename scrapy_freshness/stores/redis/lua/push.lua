#!lua
-- ARGV: a key and its due time, for each page.
local dead = dead_holders()
for i = 1, #ARGV, 2 do
  local holder = redis.call('ZSCORE', leases, ARGV[i])
  if not holder or dead[holder] then
    redis.call('ZADD', queue, ARGV[i + 1], ARGV[i])
    if holder then redis.call('ZREM', leases, ARGV[i]) end
  end
end
