#!lua flags=no-writes
-- ARGV: keys. Returns the bytes in the parts of each.
local sizes = {}
for i, key in ipairs(ARGV) do
  sizes[i] = 0
  for _, part in ipairs(parts) do sizes[i] = sizes[i] + redis.call('HSTRLEN', part, key) end
end
return sizes
