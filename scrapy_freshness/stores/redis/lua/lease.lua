#!lua
-- ARGV: worker, which pages to take, the latest due time, keys.
-- 'free' takes what no other living worker holds, 'due' what is queued and due, and 'again' what is
-- queued or already this worker's. Returns {summary, record, links, due} or nil for each key.
local worker, which, latest, keys = ARGV[1], ARGV[2], tonumber(ARGV[3]), {unpack(ARGV, 4)}
local function column(verb, key) return redis.call(verb, key, unpack(keys)) end
local holders, dues = column('ZMSCORE', leases), column('ZMSCORE', queue)
local summary, record = column('HMGET', summaries), column('HMGET', records)
local link_lists = column('HMGET', links)
local dead, taken, held, unqueued = nil, {}, {}, {}
for i, key in ipairs(keys) do
  local holder, due, wanted = holders[i], dues[i], true
  if which == 'due' then
    wanted = due and tonumber(due) <= latest
  elseif which == 'again' then
    wanted = due or holder == worker
  elseif holder and holder ~= worker then
    dead = dead or dead_holders()
    wanted = dead[holder]
  end
  taken[i] = wanted and {summary[i], record[i], link_lists[i], due} or false
  if wanted then
    append(held, worker, key)
    if due then append(unqueued, key) end
  end
end
call_with('ZADD', leases, held)
call_with('ZREM', queue, unqueued)
return taken
