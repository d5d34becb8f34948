-- backend.Sequences states the rules. key is a hash of done, started, holder, owner and advanced (a time). Beside
-- it, in the same slot, is a sorted set of its waiters, "GUARD ID" by number.
local function sequence(key)
  local waiters = key .. ':waiters'
  local stored = redis.call('HMGET', key, 'done', 'started', 'holder', 'owner', 'advanced')
  local done, started = tonumber(stored[1] or 0), tonumber(stored[2] or 0)
  local holder, owner = stored[3] or '', stored[4] or ''

  local function keep(retention)
    redis.call('PEXPIRE', key, retention)
    redis.call('PEXPIRE', waiters, retention)
  end

  local operations = {}

  function operations.read()
    local lowest = redis.call('ZRANGE', waiters, 0, 0, 'WITHSCORES')[2]
    return { int(done), int(started), holder, owner, lowest or '0', int(stored[5] and now - stored[5] or 0) }
  end

  function operations.enter(seq, claim, new_owner, retention, latest, evict)
    seq = tonumber(seq)
    local in_turn = seq > done and ((latest == '1' and seq >= started) or (latest ~= '1' and seq == done + 1))
    if in_turn and (owner == '' or holder == claim or owner == evict) then
      started, holder, owner = math.max(started, seq), claim, new_owner
      redis.call('HSET', key, 'started', int(started), 'holder', holder, 'owner', owner)
      keep(retention)
    end
    return operations.read()
  end

  function operations.advance(seq, claim, retention)
    if tonumber(seq) > done then
      done = tonumber(seq)
      redis.call('HSET', key, 'done', seq, 'advanced', int(now))
    end
    if holder == claim then
      redis.call('HDEL', key, 'holder', 'owner')
    end
    local next = redis.call('ZRANGEBYSCORE', waiters, '-inf', int(done + 1), 'WITHSCORES')
    redis.call('ZREMRANGEBYSCORE', waiters, '-inf', int(done))
    keep(retention)
    return next
  end

  function operations.wait(seq, waiter, retention)
    redis.call('ZADD', waiters, seq, waiter)
    keep(retention)
    return operations.read()
  end

  return operations
end
