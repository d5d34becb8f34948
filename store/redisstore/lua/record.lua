-- A claim is the string at KEYS[1]:
--
--   1 STATE FINGERPRINT OWNER ATTEMPTS FIRST_SEEN UNTIL RAN RELEASE;OUTPUTS
--
-- 1 is the format's version. Times are milliseconds since the epoch, or 0. UNTIL ends the lease or the backoff.
-- RELEASE may be empty. A worker sends a record in the same form, with the wait in the place of UNTIL.
local function parse(stored, at)
  local _, last, state, fingerprint, owner, attempts, first_seen, ends, ran, release =
    string.find(stored, '^1 (%a) (%S+) (%S+) (%d+) (%d+) (%d+) (%d) ([^ ;]*);')
  if not last then
    error('the claim is damaged, or needs a newer millguard')
  end
  return {
    state = state, fingerprint = fingerprint, owner = owner, attempts = tonumber(attempts), first_seen = first_seen,
    wait = math.max(0, tonumber(ends) - at), ran = ran, release = release, outputs = string.sub(stored, last + 1),
  }
end

local function read()
  local stored = redis.call('GET', KEYS[1])
  return stored and parse(stored, now) or nil
end

local function write(rec, retention)
  local ends = rec.wait > 0 and int(now + rec.wait) or '0'
  local head = table.concat(
    { '1', rec.state, rec.fingerprint, rec.owner, int(rec.attempts), rec.first_seen, ends, rec.ran, rec.release }, ' ')
  redis.call('SET', KEYS[1], head .. ';' .. rec.outputs, 'PX', int(rec.wait + retention))
end

-- The last three go only with a lease. ran_before is nil if there was no record.
local function reply(rec, outputs, ran_before, replaced)
  return {
    rec.state, rec.fingerprint, rec.owner, int(rec.attempts), rec.first_seen, int(rec.wait), rec.ran, rec.release,
    outputs or '', ran_before or '', replaced or '',
  }
end

local function has_outputs(rec)
  return rec.state == 'p' or rec.state == 'u'
end

local function leased(rec)
  return rec.state == 'r' or rec.state == 'p'
end
