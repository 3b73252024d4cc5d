#!lua flags=no-writes
-- Returns how many pages are queued, the earliest due time, and how many dead workers hold.
local orphans = 0
for dead in pairs(dead_holders()) do orphans = orphans + #stored_leases(dead) end
local earliest = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] or false
return {redis.call('ZCARD', queue), earliest, orphans}
