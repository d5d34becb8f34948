-- Most claims are new, and this takes one before the rest of the script costs anything. ARGV has the new record's text
-- up to UNTIL, the lease, its text after UNTIL, and how long it is kept. A server that is full still tells of a duplicate.
local time = redis.call('TIME')
local fresh = redis.pcall('SET', KEYS[1], string.format('%s%.0f%s', ARGV[1], time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[2], ARGV[3]),
  'NX', 'PX', ARGV[4])
fresh = fresh and fresh.ok
if fresh and #KEYS == 1 then
  return 0
end
