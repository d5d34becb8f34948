return spend(KEYS[1], unpack(ARGV))
