-- backend.Letters states the rules.

local function index_subject(tag, id, at, expiry, oldest)
  local key = shelf .. 'subject:' .. tag
  -- An expired letter cannot say which subjects it had, so each new one clears those from before the oldest letter, and
  -- up to two more from the front.
  redis.call('ZREMRANGEBYSCORE', key, '-inf', '(' .. oldest)
  for _, old in ipairs(redis.call('ZRANGE', key, 0, 1)) do
    if not redis.call('ZSCORE', stored, old) then
      redis.call('ZREM', key, old)
    end
  end
  redis.call('ZADD', key, at, id)
  if now + redis.call('PTTL', key) < expiry then
    redis.call('PEXPIREAT', key, int(expiry))
  end
end

local function add_subjects(id, subjects, is_unparsed)
  local at, expiry = redis.call('ZSCORE', stored, id), tonumber(redis.call('ZSCORE', expires, id))
  local tags, known, oldest = {}, {}, int(score_at(stored, 0))
  for tag in string.gmatch((field(id, 'subjects') or '') .. ' ' .. subjects, '%S+') do
    if not known[tag] then
      known[tag], tags[#tags + 1] = true, tag
      index_subject(tag, id, at, expiry, oldest)
    end
  end
  redis.call('HSET', letter_key(id), 'subjects', table.concat(tags, ' '))
  if is_unparsed == '1' then
    redis.call('SADD', unparsed, id)
  end
end

local function replace(id, group, head, body, subjects, is_unparsed)
  leave(id)
  join(id, group)
  resize(id, #head + #body)
  redis.call('HSET', letter_key(id), 'head', head, 'body', body)
  add_subjects(id, subjects, is_unparsed)
end

function operations.put(id, group, head, body, subjects, is_unparsed, retention, max_letters, max_bytes, padding, budget, sender)
  if describe(id) then
    return 1
  end
  if redis.call('ZSCORE', stored, id) then -- Someone deleted its key by hand.
    remove(id)
  end
  if not balance() then
    return false
  end
  local cost, under_quota = cost_of(#head + #body, subjects), tonumber(max_letters) >= 0
  local size = under_quota and cost or 0
  if not under_quota or padding ~= '0' then
    local _, spent = account(trusted)
    if (budget ~= '0' and spent >= tonumber(budget)) or crowded(spent) then
      return 'full'
    end
    sender, size = trusted, under_quota and tonumber(padding) or 0
    cost = cost - size
  end
  if under_quota then
    if not fits(1, size, max_letters, max_bytes, sender) then
      if sender ~= trusted then
        count('dropped', 1)
      end
      return 0
    end
    if sender ~= blocked then
      charge(id, size)
    end
  end
  local at, expiry = tick(), now + retention
  redis.call('HSET', letter_key(id), 'head', head, 'body', body)
  redis.call('PEXPIREAT', letter_key(id), int(expiry))
  redis.call('ZADD', stored, at, id)
  redis.call('ZADD', expires, int(expiry), id)
  book(at, sender == nobody and 0 or cost, sender)
  leave(id)
  join(id, group)
  add_subjects(id, subjects, is_unparsed)
  return 1
end

function operations.dropped()
  count('dropped', 1)
  return 1
end

function operations.list(index, after, limit)
  local page, whole = {}, true
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', shelf .. index, '(' .. after, '+inf', 'LIMIT', 0, limit)) do
    local row = describe(id)
    if row then
      append(page, row)
    else
      -- It expired and is still under its subject, or someone deleted its key by hand.
      redis.call('ZREM', shelf .. index, id)
      remove(id)
      whole = false
    end
  end
  return whole and page
end

function operations.get(id)
  local row = describe(id)
  if not row then
    return {}
  end
  append(row, { field(id, 'body') })
  return row
end

function operations.rewrite(id, replays, body)
  local row = describe(id)
  if not row or row[6] ~= replays then
    return 0
  end
  resize(id, #row[5] + #body)
  redis.call('HSET', letter_key(id), 'body', body)
  return 1
end

function operations.remove(ids, force, text)
  local removed, left = {}, {}
  for id in string.gmatch(ids, '%S+') do
    if field(id, 'release') and force ~= '1' then
      left[#left + 1] = id
    elseif redis.call('ZSCORE', stored, id) then
      remove(id)
      removed[#removed + 1] = id
    end
  end
  if #removed > 0 and text ~= '' then
    note(text, removed)
  end
  return left
end

function operations.tally()
  local reply = { int(redis.call('ZCARD', stored)), int(redis.call('ZCARD', due)), int(redis.call('SCARD', unparsed)) }
  for _, name in ipairs({ 'dropped', 'dropped_at', 'expired', 'expired_at' }) do
    append(reply, { redis.call('HGET', tally, name) or '0' })
  end
  for _, group in ipairs(redis.call('SMEMBERS', groups)) do
    local key = shelf .. 'group:' .. group
    append(reply, {
      group, int(redis.call('ZCARD', key)),
      redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2], redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2],
    })
  end
  return reply
end

function operations.note(ids, text)
  note(text, { (string.gsub(ids, ' ', ',')) })
  return 1
end

function operations.history(after, limit)
  local oldest = math.max(tonumber(after), now_us - history_retention * 1000)
  return redis.call('ZRANGEBYSCORE', history, '(' .. int(oldest), '+inf', 'LIMIT', 0, limit)
end

function operations.set_fact(name, value)
  return redis.call('HSET', shelf .. 'facts', name, value)
end

-- backend.Flows states the rules. The first write is a removal, which a full server allows.
function operations.swap_fact(name, old, value, text)
  local was = redis.call('HGET', shelf .. 'facts', name) or ''
  if was == value or was ~= old then
    return was == value and 1 or 0
  end
  redis.call('HDEL', shelf .. 'facts', name)
  redis.call('HSET', shelf .. 'facts', name, value)
  if text ~= '' then
    note(text, {})
  end
  return 1
end

function operations.facts()
  return redis.call('HGETALL', shelf .. 'facts')
end
