-- Redis never rolls a script back, so whatever can fail comes before the first
-- write. Memory is checked only at a script's first write, so running out of it
-- refuses the whole commit or none of it.
--
-- ARGV: four counts; condition keys; condition stamps; key and stamped value of
-- each put; keys to delete; key and delta of each add.
local items, order, barrier = KEYS[1], KEYS[2], KEYS[3]
local nIf, nPut, nDelete, nAdd = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local ifs = 5
local puts = ifs + 2 * nIf
local deletes = puts + 2 * nPut
local adds = deletes + nDelete
local chunk = 4000 -- even, and within the limit of unpack

-- WAIT covers nothing until its connection has written. The pair leaves no key.
local function touch()
  redis.call('DEL', barrier)
  redis.call('SET', barrier, '')
  redis.call('DEL', barrier)
end

-- These fail if another program has taken the keys.
redis.call('HLEN', items)
redis.call('ZCARD', order)

for i = ifs, ifs + nIf - 1, chunk do
  local found = redis.call('HMGET', items, unpack(ARGV, i, math.min(i + chunk, ifs + nIf) - 1))
  for j = 1, #found do
    if string.sub(found[j] or '', 1, 9) ~= ARGV[i + nIf + j - 1] then
      -- The caller may now rely on the write that it lost to.
      touch()
      return 0
    end
  end
end

for i = adds, adds + 2 * nAdd - 1, 2 do
  local count = tonumber(redis.call('HGET', items, ARGV[i]) or 0)
  if not count or math.abs(count + tonumber(ARGV[i + 1])) > 9.2e18 then
    return redis.error_reply('ERR ' .. ARGV[i] .. ' is not a counter, or would overflow')
  end
end

local function put()
  for i = puts, deletes - 1, chunk do
    local last = math.min(i + chunk, deletes) - 1
    if redis.call('HSET', items, unpack(ARGV, i, last)) > 0 then
      local members = {}
      for j = i, last, 2 do
        members[j - i + 1] = '0'
        members[j - i + 2] = ARGV[j]
      end
      redis.call('ZADD', order, 'NX', unpack(members))
    end
  end
end

local function delete()
  for i = deletes, adds - 1, chunk do
    local last = math.min(i + chunk, adds) - 1
    if redis.call('HDEL', items, unpack(ARGV, i, last)) > 0 then
      redis.call('ZREM', order, unpack(ARGV, i, last))
    end
  end
end

local function add()
  for i = adds, adds + 2 * nAdd - 1, 2 do
    if redis.call('HINCRBY', items, ARGV[i], ARGV[i + 1]) == 0 then
      redis.call('HDEL', items, ARGV[i])
      redis.call('ZREM', order, ARGV[i])
    else
      redis.call('ZADD', order, 'NX', '0', ARGV[i])
    end
  end
end

-- A full Redis accepts a script that starts by deleting, so a commit that
-- shrinks the space gets through and one that grows it does not.
if nDelete > nPut then
  delete() put() add()
else
  put() add() delete()
end
if nPut == 0 then
  touch()
end
return 1
