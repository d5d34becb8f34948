-- backend.Claims.Write states the rules.
local rec = parse(ARGV[1], 0)

local old = read()
if old then
  if old.owner ~= rec.owner or (old.state == 'p' and (rec.state == 'r' or rec.state == 'w')) then
    return 0
  end
  if not leased(old) then
    return old.state == rec.state and 1 or 0
  end
end
write(rec, tonumber(ARGV[2]))
return 1
