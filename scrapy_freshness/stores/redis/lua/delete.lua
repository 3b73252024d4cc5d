#!lua flags=allow-oom
-- ARGV: the log's length, keys.
local keys = {unpack(ARGV, 2)}
for _, part in ipairs(parts) do redis.call('HDEL', part, unpack(keys)) end
redis.call('ZREM', queue, unpack(keys))
redis.call('ZREM', leases, unpack(keys))
log_changes(keys, ARGV[1])
