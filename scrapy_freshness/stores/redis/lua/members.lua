#!lua flags=no-writes
-- Returns the time, and each living worker with its entry among the members.
local time, living = now(), {}
for _, worker in ipairs(redis.call('ZRANGE', alive, time, '+inf', 'BYSCORE')) do
  local entry = redis.call('HGET', KEYS[9], worker)
  if entry then living[#living + 1] = {worker, entry} end
end
return {string.format('%.6f', time), living}
