#!lua
-- ARGV: worker (0 writes without a lease), the log's length, then for each page its key, its flags
-- and the parts that are given. Bit n of the flags is set for part n. With bit 0, the parts follow
-- a summary, and are written only if that is the stored one.
local worker, outcomes, changed, at = ARGV[1], {}, {}, 3
while ARGV[at] do
  local key, flags = ARGV[at], tonumber(ARGV[at + 1])
  local held = worker == '0' or redis.call('ZSCORE', leases, key) == worker
  at = at + 2
  if flags % 2 == 1 then
    held = held and redis.call('HGET', summaries, key) == ARGV[at]
    at = at + 1
  end
  -- The repeat of a commit whose reply was lost finds its own parts in place.
  local stored = held or flags > 1
  for n, part in ipairs(parts) do
    if bit.band(flags, 2 ^ n) ~= 0 then
      local data = ARGV[at]
      at = at + 1
      if not held then
        stored = stored and (redis.call('HGET', part, key) or '') == data
      elseif data == '' then
        redis.call('HDEL', part, key)
      else
        redis.call('HSET', part, key, data)
      end
    end
  end
  if held and bit.band(flags, 2) ~= 0 then append(changed, key) end
  if held and worker ~= '0' then redis.call('ZREM', leases, key) end
  append(outcomes, stored and 1 or 0)
end
log_changes(changed, ARGV[2])
return outcomes
