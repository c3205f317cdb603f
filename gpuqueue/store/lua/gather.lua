-- Call the workers of a plan to reserve for the first job of a queue. It calls all of them or none, and each is in one
-- gathering at a time, so two jobs never hold half of each other's nodes.
allow_when_full()
local key, redis_run, plan = 'gq:gathering:' .. args.queue, redis_run_id(), cjson.decode(args.plan)
if call('HGET', key, 'redis_run') == redis_run or call('EXISTS', ready_key(args.queue)) == 0 then return false end
if call('EXISTS', 'gq:awaited') == 1 then return false end
for _, placement in ipairs(plan) do
  if gathering_of(placement.worker, redis_run) then return false end
end
call('DEL', key)
call('HSET', key, 'run', args.run, 'plan', args.plan, 'redis_run', redis_run)
for number, placement in ipairs(plan) do
  call('HSET', key, 'rank:' .. placement.worker, number - 1)
  call('SET', 'gq:called:' .. placement.worker, args.queue, 'PX', args.within_ms)
  tell(placement.worker, 'sync')
end
call('PEXPIRE', key, args.within_ms)
return true
