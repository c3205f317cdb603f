-- Call the workers of a plan to reserve for the first job of a queue. It calls all of them or none, and each is in one
-- gathering at a time, so two jobs never hold half of each other's nodes.
even_when_full()
local key, redis_run, plan = 'gq:gathering:' .. a.queue, redis_run_id(), cjson.decode(a.plan)
if R('HGET', key, 'redis_run') == redis_run or R('EXISTS', 'rq:queue:' .. a.queue) == 0 then return 0 end
if R('EXISTS', 'gq:awaited') == 1 then return 0 end
for _, placement in ipairs(plan) do
  if gathering_of(placement.worker, redis_run) then return 0 end
end
R('DEL', key)
R('HSET', key, 'run', a.run, 'plan', a.plan, 'redis_run', redis_run)
for number, placement in ipairs(plan) do
  R('HSET', key, 'rank:' .. placement.worker, number - 1)
  R('SET', 'gq:called:' .. placement.worker, a.queue, 'PX', a.within_ms)
  tell(placement.worker, 'sync')
end
R('PEXPIRE', key, a.within_ms)
return 1
