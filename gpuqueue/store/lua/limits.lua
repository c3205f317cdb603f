-- Change the lab's limits. The first release knows no longest time, so that also stands as the default time limit
-- while the lab has set none, and `implied` says so.
even_when_full()
wake_a_worker = true
local limits = read_hash('gq:limits')
if limits.implied == limits.time_limit then R('HDEL', 'gq:limits', 'time_limit') end
R('HDEL', 'gq:limits', 'implied')
for _, command in ipairs(a.commands) do R(unpack(command)) end
limits = read_hash('gq:limits')
if limits.max_time and not limits.time_limit then
  R('HSET', 'gq:limits', 'time_limit', limits.max_time, 'implied', limits.max_time)
end
return 1
