-- backend.Admission states the rules. After the claim's key come the sequence's, the pass's and each bucket's; one that is
-- not needed is the claim's again. The reply is 0, 1 if the rates were spent, or the sequence's done plus 2 if the turn
-- was taken too.
if fresh then
  for i = 4, #KEYS do
    if spend(KEYS[i], ARGV[7], ARGV[2 * i + 5], ARGV[2 * i + 6], -1) ~= '0' then
      return 0
    end
  end
  if #KEYS > 3 then
    sequence(KEYS[3]).advance(1, '-', ARGV[8])
  end
  local after = ARGV[9] ~= '0' and sequence(KEYS[2]).enter(ARGV[9], ARGV[7], ARGV[10], ARGV[11], ARGV[12], '')
  return after and after[4] == ARGV[10] and 2 + after[1] or 1
end
