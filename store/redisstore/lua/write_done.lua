-- Most writes end their owner's running claim with no wait, which needs no clock. Then ARGV[3] is how that claim starts.
if ARGV[3] and string.sub(redis.call('GET', KEYS[1]) or '', 1, #ARGV[3]) == ARGV[3] then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return 1
end
