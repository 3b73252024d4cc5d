#!lua flags=no-writes
-- ARGV: keys. Returns the four parts of each.
local pages = {}
for i, key in ipairs(ARGV) do
  pages[i] = {}
  for n, part in ipairs(parts) do pages[i][n] = redis.call('HGET', part, key) or '' end
end
return pages
