-- internal/backend/room.go states the rules and the figures.
local few_letters, few_held, held_overhead = 4 * 1024 * 1024, 64, 1024
local shelf_name = string.match(shelf, '{(.*)}')
local is_held = string.sub(shelf_name, -5) == '#held'

local function content_cost(length)
  return math.floor(length * 5 / 4)
end

local function cost_of(length, subjects)
  local _, tags = string.gsub(subjects, '%S+', '')
  return content_cost(length) + 1024 + 8 * #shelf_name + tags * (320 + 2 * #shelf_name) + (is_held and held_overhead or 0)
end

local function length_of(id)
  return redis.call('HSTRLEN', letter_key(id), 'head') + redis.call('HSTRLEN', letter_key(id), 'body')
end

local function charge(id, bytes)
  redis.call('HINCRBY', charged, id, int(bytes))
  redis.call('HINCRBY', tally, 'quota_bytes', int(bytes))
end

local function quota_spent()
  return redis.call('HLEN', charged), tonumber(redis.call('HGET', tally, 'quota_bytes') or 0)
end

local function account(sender)
  local both = redis.call('HMGET', accounts, 'letters:' .. sender, 'bytes:' .. sender)
  return tonumber(both[1] or 0), tonumber(both[2] or 0)
end

-- memory returns what the server uses and may use, or zeros if an ACL or its set-up hides INFO.
local function memory()
  local info = redis.pcall('INFO', 'memory')
  local function figure(name)
    return type(info) == 'string' and tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0
  end
  return figure('used_memory') - figure('mem_not_counted_for_evict'), figure('maxmemory')
end

-- crowded reports whether letters that cost so much must give way to claims. Untrusted ones do so first, or forgeries
-- could bring the server to where a guard waits.
local function crowded(bytes, are_untrusted)
  if bytes <= few_letters then
    return false
  end
  local used, size = memory()
  return size > 0 and used > size / 8 * (are_untrusted and 5 or 6) and (not is_held or bytes > size / 8)
end

-- fits reports whether the quota and the sender's share have room for more letters (1 or 0) and bytes.
local function fits(letters, bytes, max_letters, max_bytes, sender)
  local all_letters, all_bytes = quota_spent()
  if sender == blocked then
    all_letters, all_bytes = account(blocked)
  end
  max_letters, max_bytes = tonumber(max_letters), tonumber(max_bytes)
  if (letters > 0 and all_letters >= max_letters) or all_bytes + bytes > max_bytes or crowded(all_bytes + bytes, not is_held) then
    return false
  end
  if sender == nobody or sender == trusted or sender == blocked then
    return true
  end
  local own_letters, own_bytes = account(sender)
  return own_letters + letters <= 1 or (4 * (own_bytes + bytes) <= 3 * (max_bytes - all_bytes + own_bytes) and
    (letters == 0 or own_letters < few_held or 4 * own_letters < 3 * (max_letters - all_letters + own_letters)))
end

-- resize books the change in a letter's cost, before it gets a head and a body of this length.
local function resize(id, length)
  local growth, at = content_cost(length) - content_cost(length_of(id)), redis.call('ZSCORE', stored, id)
  local bytes, sender = unbook(at)
  if bytes then
    book(at, sender == nobody and 0 or bytes + growth, sender)
  end
  if sender ~= trusted and redis.call('HEXISTS', charged, id) == 1 then
    charge(id, growth)
  end
end

local function score_at(key, rank)
  return tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

-- balance brings the ledger in line with what workers of the first release, which know of none, have stored and
-- removed. It does a batch of that, and reports whether it is done. Its first write is a removal, which a full server
-- allows; a client that may only read gets the ledger as it is.
local function balance()
  local last = score_at(ledger, -1)
  local added = redis.call('ZRANGEBYSCORE', stored, last and '(' .. int(last) or '-inf', '+inf', 'LIMIT', 0, batch)
  if (#added == 0 and redis.call('ZCARD', ledger) <= redis.call('ZCARD', stored)) or type(redis.pcall('ZREM', ledger, '')) == 'table' then
    return true
  end
  for _, id in ipairs(added) do
    local at, cost = redis.call('ZSCORE', stored, id), cost_of(length_of(id), field(id, 'subjects') or '')
    local before = redis.call('HGET', charged, id)
    if before then
      charge(id, cost - before)
      book(at, 0, nobody)
    else
      book(at, cost, trusted)
    end
  end
  if #added == batch then
    return false
  end
  -- Both sets are in one order, so the first rank at which they differ is that of a letter that is gone.
  local low, letters = 0, redis.call('ZCARD', stored)
  local gone = redis.call('ZCARD', ledger) - letters
  for _ = 1, math.min(gone, batch) do
    local high, middle = letters, low
    while low < high do
      if score_at(ledger, middle) == score_at(stored, middle) then
        low = middle + 1
      else
        high = middle
      end
      middle = math.floor((low + high) / 2)
    end
    local at = int(score_at(ledger, low))
    unbook(at)
    leave_lane(at)
  end
  return gone <= batch
end

function operations.room()
  if not balance() then
    return false
  end
  local reply = {}
  for _, pair in ipairs({ { quota_spent() }, { account(trusted) }, { account(blocked) }, { memory() } }) do
    append(reply, { int(pair[1]), int(pair[2]) })
  end
  return reply
end
