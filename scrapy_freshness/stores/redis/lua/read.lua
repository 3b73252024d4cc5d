#!lua flags=no-writes
-- KEYS: a hash. ARGV: a number of bytes, fields. Returns the values of as many of the first fields
-- as fit in those bytes, and of at least one.
local room, last = tonumber(ARGV[1]), #ARGV
for i = 2, #ARGV do
  room = room - redis.call('HSTRLEN', KEYS[1], ARGV[i])
  if room < 0 then
    last = math.max(i - 1, 2)
    break
  end
end
return redis.call('HMGET', KEYS[1], unpack(ARGV, 2, last))
