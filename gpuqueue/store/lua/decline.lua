-- A worker cannot take its rank, so the others give their reservations up. The queue then rests for a moment, in which
-- the worker's advert catches up with why.
allow_when_full()
local gathering = gathering_of(args.worker, redis_run_id())
if not gathering or gathering.key ~= args.run then return false end
end_gathering(gathering)
call('HSET', 'gq:gathering:' .. gathering.queue, 'redis_run', gathering.redis_run)
call('PEXPIRE', 'gq:gathering:' .. gathering.queue, args.rest_ms)
return true
