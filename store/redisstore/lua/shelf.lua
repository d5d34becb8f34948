-- One guard's letters. KEYS[1] is the prefix of its keys; its hash tag puts them all in one cluster slot. What holds
-- personal data has an expiry of its own, so retention holds while no worker runs. The rest holds only letter IDs.
--
--   letter:ID       hash, expires: head, body, subjects, replays; while released also release, terms, patience,
--                   takes, first_taken
--   subject:TAG     sorted set, expires with its last letter: ID by time stored
--   stored          sorted set: ID by the microsecond it was stored, which differs for each
--   expires         sorted set: ID by the millisecond it expires
--   group:NAME      sorted set: ID by time stored; groups is the set of names, and group_of a hash from ID to name
--   unparsed        set of IDs
--   charged         hash: ID to the bytes that it takes of the quota
--   ledger          sorted set: "TIME BYTES SENDER" by time stored, for every letter. SENDER is a digest, or * for a
--                   trusted letter, or ! for a blocked one, or - for one that is only charged
--   accounts        hash: letters:SENDER and bytes:SENDER, the ledger's sums. Both expire with the last letter
--   due, lapses     sorted sets: a released ID by the millisecond it is due, and by that at which its release lapses
--   lanes           sorted set, all of score 0: "LANE TIME ID", with the time stored in 16 digits
--   lane_of         hash: time stored to "LANE ID". Both expire with the last letter
--   facts           hash: name to value
--   result:RELEASE  hash, expires: ID to result
--   history         sorted set, expires: "TIME IDS NOTE" by microsecond
--   expiries        sorted set, expires: "TIME COST" by time, for the history's entries for expired letters
--   tally           hash: last (the latest time given out), quota_bytes, dropped, dropped_at, expired, expired_at,
--                   expiry_bytes
local shelf = KEYS[1]
local stored, expires, charged, tally = shelf .. 'stored', shelf .. 'expires', shelf .. 'charged', shelf .. 'tally'
local groups, group_of, unparsed = shelf .. 'groups', shelf .. 'group_of', shelf .. 'unparsed'
local due, lapses, history = shelf .. 'due', shelf .. 'lapses', shelf .. 'history'
local ledger, accounts, trusted, blocked, nobody = shelf .. 'ledger', shelf .. 'accounts', '*', '!', '-'
local lanes, lane_of = shelf .. 'lanes', shelf .. 'lane_of'

local function letter_key(id)
  return shelf .. 'letter:' .. id
end

local function field(id, name)
  return redis.call('HGET', letter_key(id), name)
end

local function tick()
  local at = int(math.max(now_us, tonumber(redis.call('HGET', tally, 'last') or 0) + 1))
  redis.call('HSET', tally, 'last', at)
  return at
end

local function count(name, by)
  redis.call('HINCRBY', tally, name, by)
  redis.call('HSET', tally, name .. '_at', int(now))
end

local function note(text, ids)
  local at = tick()
  redis.call('ZADD', history, at, at .. ' ' .. table.concat(ids, ',') .. ' ' .. text)
  redis.call('ZREMRANGEBYSCORE', history, '-inf', int(now_us - history_retention * 1000))
  redis.call('PEXPIRE', history, int(history_retention))
  return at
end

-- A flood decides how many letters expire, so the oldest of these entries go past backend.MaxExpiryHistory.
local function note_expiry(ids)
  local expiries, cost = shelf .. 'expiries', 256 + 40 * #ids
  if redis.call('EXISTS', expiries) == 0 then
    redis.call('HDEL', tally, 'expiry_bytes')
  end
  local noted = note('', ids)
  redis.call('ZADD', expiries, noted, noted .. ' ' .. int(cost))
  redis.call('PEXPIRE', expiries, int(history_retention))
  local total = redis.call('HINCRBY', tally, 'expiry_bytes', int(cost))
  while total > 1024 * 1024 do
    local at, freed = string.match(redis.call('ZPOPMIN', expiries)[1], '(%d+) (%d+)')
    redis.call('ZREMRANGEBYSCORE', history, at, at)
    total = redis.call('HINCRBY', tally, 'expiry_bytes', '-' .. freed)
  end
end

local function add_to_account(sender, letters, bytes)
  if sender ~= nobody then
    redis.call('HINCRBY', accounts, 'bytes:' .. sender, int(bytes))
    if redis.call('HINCRBY', accounts, 'letters:' .. sender, letters) == 0 then
      redis.call('HDEL', accounts, 'letters:' .. sender, 'bytes:' .. sender)
    end
  end
end

local function book(at, bytes, sender)
  redis.call('ZADD', ledger, at, int(tonumber(at)) .. ' ' .. int(bytes) .. ' ' .. sender)
  add_to_account(sender, 1, bytes)
  local last = int(tonumber(redis.call('ZRANGE', expires, -1, -1, 'WITHSCORES')[2]))
  redis.call('PEXPIREAT', ledger, last)
  redis.call('PEXPIREAT', accounts, last)
end

-- booked returns the bytes, the sender and the whole entry of the letter that was stored at a time, if it has one.
local function booked(at)
  local entry = at and redis.call('ZRANGEBYSCORE', ledger, at, at)[1]
  if entry then
    local bytes, sender = string.match(entry, ' (%S+) (%S+)$')
    return tonumber(bytes), sender, entry
  end
end

local function unbook(at)
  local bytes, sender, entry = booked(at)
  if entry then
    redis.call('ZREM', ledger, entry)
    add_to_account(sender, -1, 0 - bytes)
  end
  return bytes, sender
end

local function join(id, group)
  if redis.call('SISMEMBER', groups, group) == 0 and redis.call('SCARD', groups) >= max_groups then
    group = string.match(group, '^[^:]*') .. ':other'
  end
  redis.call('SADD', groups, group)
  redis.call('HSET', group_of, id, group)
  redis.call('ZADD', shelf .. 'group:' .. group, redis.call('ZSCORE', stored, id), id)
end

local function leave(id)
  local group = redis.call('HGET', group_of, id)
  if group then
    redis.call('HDEL', group_of, id)
    redis.call('ZREM', shelf .. 'group:' .. group, id)
    if redis.call('ZCARD', shelf .. 'group:' .. group) == 0 then
      redis.call('SREM', groups, group)
    end
  end
end

local function make_due(id, at)
  redis.call('ZADD', due, int(at), id)
  redis.call('ZADD', lapses, int(at + field(id, 'patience')), id)
end

local function start_release(id, release, terms, patience, delay)
  redis.call('HSET', letter_key(id), 'release', release, 'terms', terms, 'patience', patience)
  make_due(id, now + delay)
end

local function stamp(at)
  return string.format('%016.0f', tonumber(at))
end

-- first_in returns the time stored and the ID of a lane's first letter.
local function first_in(lane)
  return string.match(redis.call('ZRANGEBYLEX', lanes, '[' .. lane .. ' ', '(' .. lane .. '!', 'LIMIT', 0, 1)[1] or '', '^%S+ (%d+) (.*)')
end

-- leave_lane takes out the letter that was stored at a time, and sees that the first of those that are left is released.
local function leave_lane(at)
  local lane, id = string.match(at and redis.call('HGET', lane_of, stamp(at)) or '', '^(%S+) (.*)')
  if not lane then
    return
  end
  redis.call('HDEL', lane_of, stamp(at))
  redis.call('ZREM', lanes, lane .. ' ' .. stamp(at) .. ' ' .. id)
  local next_at, next = first_in(lane)
  if not next or tonumber(redis.call('ZSCORE', stored, next) or -1) ~= tonumber(next_at) or field(next, 'release') then
    return
  end
  if redis.call('EXISTS', letter_key(next)) == 1 then
    start_release(next, held_release, '', int(redis.call('ZSCORE', expires, next) - math.floor(next_at / 1000)), 0)
  else
    redis.call('ZADD', due, int(now), next) -- Its key has expired or was deleted by hand, and a take will clear it.
  end
end

local function remove(id)
  local at = redis.call('ZSCORE', stored, id)
  unbook(at)
  redis.call('ZREM', stored, id)
  leave_lane(at)
  for tag in string.gmatch(field(id, 'subjects') or '', '%S+') do
    redis.call('ZREM', shelf .. 'subject:' .. tag, id)
  end
  leave(id)
  redis.call('ZREM', expires, id)
  redis.call('ZREM', due, id)
  redis.call('ZREM', lapses, id)
  redis.call('SREM', unparsed, id)
  redis.call('DEL', letter_key(id))
  local size = redis.call('HGET', charged, id)
  if size then
    redis.call('HDEL', charged, id)
    redis.call('HINCRBY', tally, 'quota_bytes', int(0 - size))
  end
end

local function result_of(release, id)
  return redis.call('HGET', shelf .. 'result:' .. release, id)
end

local function record(release, id, result)
  redis.call('HSET', shelf .. 'result:' .. release, id, result)
  redis.call('PEXPIRE', shelf .. 'result:' .. release, int(result_retention))
end

local function end_release(id)
  redis.call('ZREM', due, id)
  redis.call('ZREM', lapses, id)
  if field(id, 'takes') then
    redis.call('HINCRBY', letter_key(id), 'replays', 1)
  end
  redis.call('HDEL', letter_key(id), 'release', 'terms', 'patience', 'takes', 'first_taken')
end

local function lapse(id)
  local release, taken = field(id, 'release'), field(id, 'takes')
  end_release(id)
  if release then
    record(release, id, taken and 'abandoned' or 'untaken')
  end
end

-- A row is ID, time stored, expiry, group, head, replays, release.
local function describe(id)
  local fields = redis.call('HMGET', letter_key(id), 'head', 'replays', 'release')
  local at = redis.call('ZSCORE', stored, id)
  return fields[1] and at and
    { id, at, redis.call('ZSCORE', expires, id), redis.call('HGET', group_of, id), fields[1], fields[2] or '0', fields[3] or '' }
end

local function append(list, more)
  for _, item in ipairs(more) do
    list[#list + 1] = item
  end
end

-- Expired letters and lapsed releases are cleared a batch at a time, so that no call blocks the server for long. A nil
-- reply asks the caller to run the script again. The first write is a removal, which a full server allows.
local batch = 200
local expired = redis.call('ZRANGEBYSCORE', expires, '-inf', int(now), 'LIMIT', 0, batch)
for _, id in ipairs(expired) do
  remove(id)
end
if #expired > 0 then
  count('expired', #expired)
  note_expiry(expired)
end
local lapsed = redis.call('ZRANGEBYSCORE', lapses, '-inf', int(now), 'LIMIT', 0, batch)
for _, id in ipairs(lapsed) do
  lapse(id)
end
if #expired == batch or #lapsed == batch then
  return false
end

-- The files that follow fill this in. ARGV[1] names the operation, and the rest are its arguments.
local operations = {}
