-- The moment at which a roll counts as ended.
redis.call('MSET', keys.roll_end, now, keys.last_roll, input.roll, keys.completion, input.completion)
redis.call('UNLINK', keys.running, keys.healed)
for _, cause in ipairs(redis.call('HKEYS', keys.cause_details)) do
    if redis.call('EXISTS', keys.cause .. cause) == 0 then redis.call('HDEL', keys.cause_details, cause) end
end
for _, counter in ipairs(input.counters) do
    -- A counter that another program damaged must not undo the roll.
    redis.pcall('HINCRBY', unpack(counter))
end
