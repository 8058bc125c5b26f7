-- One script, so that the lease is checked in the same step as a read or an ack.
local stream, lease, counter = KEYS[1], KEYS[2], KEYS[3]
local op, group, epoch, millis = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local owner = redis.call('GET', lease)

if op == 'acquire' then
  if owner then return 0 end
  epoch = redis.call('INCR', counter)
  redis.call('SET', lease, epoch, 'PX', millis)
  return epoch
end
if op == 'resign' then return owner == epoch and redis.call('DEL', lease) or 0 end
if owner ~= epoch then return false end
if op == 'ack' then
  for i = 5, #ARGV do redis.call('XACK', stream, group, ARGV[i]) end
  return redis.call('PEXPIRE', lease, millis)
end

-- Every owner reads under one name, so what the last left pending comes first.
local function read(after)
  local reply = redis.call('XREADGROUP', 'GROUP', group, 'owner', 'COUNT', ARGV[6], 'STREAMS', stream, after)
  return reply and reply[1][2] or {}
end
local entries, rows = read(ARGV[5]), {}
if #entries == 0 then entries = read('>') end
for i, e in ipairs(entries) do
  rows[i] = {e[1], redis.call('XPENDING', stream, group, e[1], e[1], 1)[1][4], e[2] or {}}
end
return rows
