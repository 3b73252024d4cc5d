#!lua flags=allow-oom
redis.call('UNLINK', queue)
for dead in pairs(dead_holders()) do redis.call('ZREMRANGEBYSCORE', leases, dead, dead) end
