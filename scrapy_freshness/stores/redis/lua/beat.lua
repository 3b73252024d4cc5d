#!lua flags=allow-oom
-- ARGV: worker, ttl, info. The first shard also gets the key of the roll.
local worker, ttl, info, roll = ARGV[1], ARGV[2], ARGV[3], KEYS[9]
local time = now()
for _, dead in ipairs(redis.call('ZRANGE', alive, '-inf', time, 'BYSCORE')) do
  redis.call('ZREM', alive, dead)
  if roll then redis.call('HDEL', roll, dead) end
end
redis.call('ZADD', alive, time + ttl, worker)
if roll then
  local before = redis.call('HGET', roll, worker)
  local joined = before and struct.unpack('>d', before) or redis.call('HINCRBY', roll, 'joins', 1)
  redis.call('HSET', roll, worker, struct.pack('>dd', joined, time) .. info)
end
