#!lua flags=no-writes
-- ARGV: a mark, or nothing. Returns the present mark, and the keys logged since the given one.
-- A mark names a run of the server and an entry of the log. After a restart or a failover the run
-- differs, and after trimming the entry is gone: then no keys are returned, not even none.
local info = redis.pcall('INFO', 'server')  -- An ACL may forbid it.
local run = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
local last = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
local mark = run .. '@' .. (last and last[1] or '')

local marked_run, marked_entry = string.match(ARGV[1] or '', '^(%x*)@(%d+%-%d+)$')
if marked_run ~= run or not redis.call('XRANGE', log, marked_entry, marked_entry)[1] then
  return {mark, false}
end
local packed = {}
for i, entry in ipairs(redis.call('XRANGE', log, '(' .. marked_entry, '+')) do
  packed[i] = entry[2][2]
end
return {mark, table.concat(packed)}
