#!lua
-- ARGV: worker (0 writes without a lease), the log's length, then for each page its key, its flags
-- and its four parts. Bit n of the flags is set when part n is given, and bit 0 keeps the lease.
local worker, outcomes, changed = ARGV[1], {}, {}
for i = 3, #ARGV, 6 do
  local key, flags = ARGV[i], tonumber(ARGV[i + 1])
  local held = worker == '0' or redis.call('ZSCORE', leases, key) == worker
  -- The repeat of a commit whose reply was lost finds its own parts in place.
  local stored = held or flags > 1
  for n, part in ipairs(parts) do
    local data = ARGV[i + 1 + n]
    if bit.band(flags, 2 ^ n) ~= 0 then
      if not held then
        stored = stored and (redis.call('HGET', part, key) or '') == data
      elseif data == '' then
        redis.call('HDEL', part, key)
      else
        redis.call('HSET', part, key, data)
      end
    end
  end
  if held and bit.band(flags, 2) ~= 0 then changed[#changed + 1] = key end
  if held and worker ~= '0' and flags % 2 == 0 then redis.call('ZREM', leases, key) end
  outcomes[#outcomes + 1] = stored and 1 or 0
end
log_changes(changed, ARGV[2])
return outcomes
