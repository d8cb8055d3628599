// The store's side, as one script. It knows who holds what, and nothing of a session's life.
//
// PREFIX:meta    epoch, since, and the replication ID under which that epoch began
// PREFIX:hosts   host ID -> its record, as JSON
// PREFIX:ended   host ID -> the life whose lease has ended
// PREFIX:turns   host ID -> a number that only its present connection knows
// PREFIX:id:HASH the holder's host ID, followed by the epoch in which it said so
//
// A store at its maxmemory refuses a script's first write only if that write could take memory, and lets every later
// one through, since a script cannot stop halfway. So `writeEvenIfFull` deletes a key that never exists. Leases,
// releases and the IDs of sessions that exist then go on, all of which are bounded; only a new session is turned away.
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

local nothing = prefix .. ':id:'

-- This must come before any write. It changes nothing, since the key does not exist.
local function isFull()
  local failure = redis.pcall('SET', nothing, '', 'XX')
  return type(failure) == 'table' and string.find(failure.err or '', 'OOM') ~= nil
end

local function writeEvenIfFull()
  redis.call('DEL', nothing)
end

-- Redis 6 cannot be asked, and then the first use of a command tells.
local function may(...)
  if not redis.acl_check_cmd then return true end
  local exists, allowed = pcall(redis.acl_check_cmd, ...)
  return exists and allowed
end

local function forbidden()
  local names = {}
  for _, use in ipairs({
    { 'EVALSHA', '', '0' }, { 'INFO' }, { 'TIME' }, { 'GET', nothing }, { 'SET', nothing, '' }, { 'DEL', nothing },
    { 'HGET', meta, '' }, { 'HMGET', meta, '' }, { 'HSET', hosts, '', '' }, { 'HVALS', hosts }, { 'HDEL', ended, '' },
    { 'HKEYS', ended }, { 'HEXISTS', ended, '' }, { 'HINCRBY', turns, '', '1' },
  }) do
    if not may(unpack(use)) then names[#names + 1] = use[1] end
  end
  return table.concat(names, ', ')
end

-- The other policies evict only keys that expire, and these never do.
local function evictingPolicy()
  local memory = redis.call('INFO', 'memory')
  return string.match(memory, 'maxmemory:[1-9]') and string.match(memory, 'maxmemory_policy:(allkeys%S+)') or ''
end

-- One page of the keys of a host's IDs, and the next cursor.
local function keysOf(host, cursor)
  local page, keys = redis.call('SCAN', cursor, 'MATCH', prefix .. ':id:*', 'COUNT', 1000), {}
  for _, key in ipairs(page[2]) do
    if holder(key) == host then keys[#keys + 1] = key end
  end
  return keys, page[1]
end

if command == 'renew' then
  local lacking = forbidden()
  if lacking ~= '' then return redis.error_reply('NOPERM this user may not run ' .. lacking) end
  local full = isFull()
  writeEvenIfFull()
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
  return {
    turn, current[1], now - current[2], redis.call('HVALS', hosts), redis.call('HKEYS', ended),
    full and 1 or 0, evictingPolicy(), may('SCAN', '0') and 1 or 0,
  }
end

-- A command that was held up on a dead connection must not undo what came after it.
if redis.call('HGET', meta, 'epoch') ~= epoch or redis.call('HGET', turns, me) ~= turn then return false end

if command == 'look up' or command == 'acquire' then
  local key = prefix .. ':id:' .. ARGV[5]
  local host = holder(key)
  if command == 'acquire' and (not host or host == me) then
    if redis.call('HEXISTS', ended, me) == 1 then return false end
    if not host and ARGV[6] == 'new' and isFull() then return {} end
    writeEvenIfFull()
    redis.call('SET', key, me .. epoch)
    return { me, 0 }
  end
  return host and { host, redis.call('HEXISTS', ended, host) } or {}
elseif command == 'list' then
  local keys, cursor = keysOf(me, ARGV[5])
  for index, key in ipairs(keys) do keys[index] = string.sub(key, #nothing + 1) end
  return { cursor, keys }
end

writeEvenIfFull()
if command == 'sync' then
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
elseif command == 'take' then
  if redis.call('HEXISTS', ended, me) == 1 then return false end
  local from, giver = ARGV[5], stored(ARGV[5])
  local may, has = giver and giver.life == tonumber(ARGV[6]) and redis.call('HEXISTS', ended, from) == 0, true
  for index = 7, #ARGV do
    local host, said = holder(nothing .. ARGV[index])
    has = has and host == me and said == epoch
    may = may and (not host or host == from or host == me)
  end
  if not may then return has and 1 or 0 end
  for index = 7, #ARGV do redis.call('SET', nothing .. ARGV[index], me .. epoch) end
  return 1
elseif command == 'end' then
  local known = stored(ARGV[5])
  if known and known.beat == tonumber(ARGV[6]) then redis.call('HSET', ended, known.id, known.life) end
  return 1
elseif command == 'free' then
  local key = prefix .. ':id:' .. ARGV[5]
  local host = holder(key)
  if host and redis.call('HEXISTS', ended, host) == 1 then redis.call('DEL', key) end
  return 1
elseif command == 'forget' then
  local gone = ARGV[5]
  if redis.call('HEXISTS', ended, gone) == 0 then return '0' end
  local keys, cursor = keysOf(gone, ARGV[6])
  for _, key in ipairs(keys) do redis.call('DEL', key) end
  if cursor == '0' then
    for _, key in ipairs({ hosts, ended, turns }) do redis.call('HDEL', key, gone) end
  end
  return cursor
end
`;
