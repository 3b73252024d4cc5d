#!lua
-- ARGV: worker, the due time of reclaimed pages, the latest due time, limit.
-- Queues what other, dead workers held, and returns the first keys with their due times.
for dead in pairs(dead_holders()) do
  if dead ~= ARGV[1] then reclaim(dead, ARGV[2]) end
end
return redis.call('ZRANGE', queue, '-inf', ARGV[3], 'BYSCORE', 'LIMIT', 0, ARGV[4], 'WITHSCORES')
