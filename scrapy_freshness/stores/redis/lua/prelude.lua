-- Goes after the first line of every other script. That line, a shebang, makes the server refuse a
-- writing script as a whole when it is full or read-only, rather than fail it halfway.

local summaries, records, links, responses, queue, leases, alive, log = unpack(KEYS)
local parts = {summaries, records, links, responses}

local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

local function append(list, value, another)
  list[#list + 1] = value
  list[#list + 1] = another
end

local function call_with(verb, key, arguments)
  if #arguments > 0 then redis.call(verb, key, unpack(arguments)) end
end

local function lives(worker)
  return tonumber(redis.call('ZSCORE', alive, worker) or 0) > now()
end

-- A lease's score is its worker, so the holders can be listed without reading every lease.
local function dead_holders()
  local dead, worker = {}, '0'
  while true do
    worker = redis.call('ZRANGE', leases, '(' .. worker, '+inf', 'BYSCORE', 'LIMIT', 0, 1,
      'WITHSCORES')[2]
    if not worker then return dead end
    if not lives(worker) then dead[worker] = true end
  end
end

local function stored_leases(worker)
  local stored = {}
  for _, key in ipairs(redis.call('ZRANGE', leases, worker, worker, 'BYSCORE')) do
    if redis.call('HEXISTS', summaries, key) == 1 then stored[#stored + 1] = key end
  end
  return stored
end

local function reclaim(worker, due)
  for _, key in ipairs(stored_leases(worker)) do redis.call('ZADD', queue, due, key) end
  redis.call('ZREMRANGEBYSCORE', leases, worker, worker)
end

-- Entries hold at most 64 keys, so that their number bounds the log's memory.
local function log_changes(keys, entries)
  for first = 1, #keys, 64 do
    local packed = table.concat(keys, '', first, math.min(first + 63, #keys))
    redis.call('XADD', log, 'MAXLEN', '~', entries, '*', 'keys', packed)
  end
end
