#!lua
-- ARGV: worker, which pages to take, the latest due time, keys.
-- 'free' takes what no other living worker holds, 'due' what is queued and due, and 'again' what is
-- queued or already this worker's. Returns {summary, record, links, due} or nil for each key.
local worker, which, latest = ARGV[1], ARGV[2], tonumber(ARGV[3])
local dead, taken = dead_holders(), {}
for i = 4, #ARGV do
  local key = ARGV[i]
  local holder, due = redis.call('ZSCORE', leases, key), redis.call('ZSCORE', queue, key)
  local wanted
  if which == 'free' then
    wanted = not holder or holder == worker or dead[holder]
  elseif which == 'due' then
    wanted = due and tonumber(due) <= latest
  else
    wanted = due or holder == worker
  end
  taken[i - 3] = false
  if wanted then
    redis.call('ZADD', leases, worker, key)
    if due then redis.call('ZREM', queue, key) end
    taken[i - 3] = {
      redis.call('HGET', summaries, key),
      redis.call('HGET', records, key),
      redis.call('HGET', links, key),
      due,
    }
  end
end
return taken
