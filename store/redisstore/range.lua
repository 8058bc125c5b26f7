-- ARGV: the arguments of ZRANGE. Returns each key followed by its stored value.
local keys = redis.call('ZRANGE', KEYS[2], unpack(ARGV))
local reply = {}
for i = 1, #keys, 4000 do
  local values = redis.call('HMGET', KEYS[1], unpack(keys, i, math.min(i + 3999, #keys)))
  for j = 1, #values do
    reply[#reply + 1] = keys[i + j - 1]
    reply[#reply + 1] = values[j] or ''
  end
end
return reply
