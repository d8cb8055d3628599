// The store's side, as one script. It knows who holds what, and nothing of a session's life.
//
// PREFIX:meta    epoch, since, and the replication ID under which that epoch began
// PREFIX:hosts   host ID -> its record, as JSON
// PREFIX:ended   host ID -> the life whose lease has ended
// PREFIX:turns   host ID -> a number that only its present connection knows
// PREFIX:id:HASH the holder's host ID, followed by the epoch in which it said so
export const SCRIPT = `
local prefix, command, me, turn, epoch = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local meta, hosts, ended, turns = prefix .. ':meta', prefix .. ':hosts', prefix .. ':ended', prefix .. ':turns'

local function stored(id)
  local text = redis.call('HGET', hosts, id)
  return text and cjson.decode(text)
end

local function holder(key)
  local value = redis.call('GET', key)
  if value then return string.sub(value, 1, #me), string.sub(value, #me + 1) end
end

if command == 'renew' then
  -- A promoted replica or a restarted server may lack the last writes, and has another replication ID.
  local server = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if redis.call('HGET', meta, 'server') ~= server then
    redis.call('HSET', meta, 'server', server, 'epoch', ARGV[5], 'since', now)
  end
  local current = redis.call('HMGET', meta, 'epoch', 'since')
  if current[1] ~= epoch then
    for index = 7, #ARGV, 2 do
      local told = cjson.decode(ARGV[index])
      local known = stored(told.id)
      if not known or known.life < told.life then
        redis.call('HSET', hosts, told.id, ARGV[index])
        redis.call('HDEL', ended, told.id)
      end
      if ARGV[index + 1] == 'ended' and (not known or known.life <= told.life) then
        redis.call('HSET', ended, told.id, told.life)
      end
    end
  end
  if current[1] ~= epoch or redis.call('HGET', turns, me) ~= turn then
    turn = tostring(redis.call('HINCRBY', turns, me, 1))
  end
  if cjson.decode(ARGV[6]).life > tonumber(redis.call('HGET', ended, me) or 0) then
    redis.call('HSET', hosts, me, ARGV[6])
    redis.call('HDEL', ended, me)
  end
  return { turn, current[1], now - current[2], redis.call('HVALS', hosts), redis.call('HKEYS', ended) }
end

-- A command that was held up on a dead connection must not undo what came after it.
if redis.call('HGET', meta, 'epoch') ~= epoch or redis.call('HGET', turns, me) ~= turn then return false end

if command == 'look up' or command == 'acquire' then
  local key = prefix .. ':id:' .. ARGV[5]
  local host = holder(key)
  if command == 'acquire' and (not host or host == me) then
    if redis.call('HEXISTS', ended, me) == 1 then return false end
    redis.call('SET', key, me .. epoch)
    return { me, 0 }
  end
  return host and { host, redis.call('HEXISTS', ended, host) } or {}
elseif command == 'sync' then
  local taken, last = {}, 5 + ARGV[5]
  for index = 6, #ARGV do
    local key = prefix .. ':id:' .. ARGV[index]
    local host, said = holder(key)
    if index > last then
      if host == me then redis.call('DEL', key) end
    elseif host and host ~= me and said == epoch then
      taken[#taken + 1] = { ARGV[index], host }
    else
      redis.call('SET', key, me .. epoch)
    end
  end
  return taken
elseif command == 'end' then
  local known = stored(ARGV[5])
  if known and known.beat == tonumber(ARGV[6]) then redis.call('HSET', ended, known.id, known.life) end
  return 1
elseif command == 'forget' then
  local gone = ARGV[5]
  if redis.call('HEXISTS', ended, gone) == 0 then return '0' end
  local page = redis.call('SCAN', ARGV[6], 'MATCH', prefix .. ':id:*', 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    if holder(key) == gone then redis.call('DEL', key) end
  end
  if page[1] == '0' then
    for _, key in ipairs({ hosts, ended, turns }) do redis.call('HDEL', key, gone) end
  end
  return page[1]
end
`;
