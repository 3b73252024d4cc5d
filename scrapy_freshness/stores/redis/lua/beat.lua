#!lua flags=allow-oom
-- ARGV: worker, ttl, info. The first shard also gets the key of the members.
local worker, ttl, info, members = ARGV[1], ARGV[2], ARGV[3], KEYS[9]
local time = now()
for _, dead in ipairs(redis.call('ZRANGE', alive, '-inf', time, 'BYSCORE')) do
  redis.call('ZREM', alive, dead)
  if members then redis.call('HDEL', members, dead) end
end
redis.call('ZADD', alive, time + ttl, worker)
if members then
  local before = redis.call('HGET', members, worker)
  local joined = before and struct.unpack('>d', before) or redis.call('HINCRBY', members, 'joins', 1)
  redis.call('HSET', members, worker, struct.pack('>dd', joined, time) .. info)
end
