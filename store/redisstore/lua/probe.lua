for _, key in ipairs(KEYS) do
  redis.call('SET', key, '', 'PX', 60000)
end
return 1
