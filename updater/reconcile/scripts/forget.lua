for _, id in ipairs(input.ok) do drop_ok(id) end
for _, id in ipairs(input.ko) do close_case(id) end
if input.ok_count then redis.call('SET', keys.ok_count, input.ok_count) end
