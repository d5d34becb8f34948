-- backend.Rates states the rules. spent is a sorted set of the actions let past, by microsecond. Beside it, in the same
-- slot, is the last place that was given out.
local function spend(spent, action, limit, period, queue)
  local queued = spent .. ':queued'
  limit, period, queue = tonumber(limit), tonumber(period), tonumber(queue)
  redis.call('ZREMRANGEBYSCORE', spent, '-inf', int(now_us - period))
  if redis.call('ZSCORE', spent, action) then
    return '0'
  end
  if redis.call('ZCARD', spent) < limit then
    redis.call('ZADD', spent, int(now_us), action)
    redis.call('PEXPIRE', spent, int(period / 1000 + 1))
    return '0'
  end

  local oldest = redis.call('ZRANGE', spent, 0, 0, 'WITHSCORES')[2]
  local place = math.max(oldest + period, tonumber(redis.call('GET', queued) or 0) + math.ceil(period / limit))
  if place - now_us <= queue then
    redis.call('SET', queued, int(place), 'PX', int((place - now_us + period) / 1000 + 1))
  end
  return int(place - now_us)
end
