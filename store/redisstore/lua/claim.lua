-- backend.Claims.Claim states the rules.
local asked = parse(ARGV[1] .. ARGV[2] .. ARGV[3], 0)
local fingerprint, owner, first_seen, will_run, lease = asked.fingerprint, asked.owner, asked.first_seen, asked.ran, asked.wait
local retention, forgive, release = ARGV[4] - lease, ARGV[5], ARGV[6]

local rec = read()
local ran_before, replaced = rec and rec.ran, nil
if rec and rec.fingerprint ~= fingerprint then
  if rec.ran == '1' or (leased(rec) and rec.wait > 0) then
    return reply(rec)
  end
  replaced = rec.first_seen ~= '0' and rec.fingerprint
  rec = nil
end
rec = rec or { state = 'w', fingerprint = fingerprint, attempts = 0, first_seen = '0', wait = 0, ran = '0', release = '', outputs = '' }

if rec.state == 'x' and will_run == '1' and release ~= '' and release ~= rec.release then
  rec.state, rec.attempts, rec.first_seen = 'w', 0, '0'
end

if not (leased(rec) and (rec.owner == owner or rec.owner == forgive)) then
  if rec.state == 'd' or rec.state == 'x' or rec.owner == owner or rec.wait > 0 or (rec.release ~= '' and release == '') then
    return reply(rec)
  end
  rec.attempts = rec.attempts + 1
end

rec.state = has_outputs(rec) and 'p' or 'r'
rec.owner, rec.wait = owner, lease
if rec.first_seen == '0' then
  rec.first_seen = first_seen
end
if will_run == '1' then
  rec.ran, rec.release = '1', release
end
write(rec, retention)
return reply(rec, rec.outputs, ran_before, replaced)
