#!lua flags=no-writes
-- KEYS: a hash. ARGV: a number of bytes, a cursor, a count. HSCAN, with nil for each value that no
-- longer fits in those bytes.
local room, reply = tonumber(ARGV[1]), redis.call('HSCAN', KEYS[1], ARGV[2], 'COUNT', ARGV[3])
local found = reply[2]
for i = 2, #found, 2 do
  room = room - #found[i]
  if room < 0 then found[i] = false end
end
return reply
