-- A worker cannot take its rank, so the others give their reservations up. The queue then rests for a moment, in which
-- the worker's advert catches up with why.
even_when_full()
local gathering = gathering_of(a.worker, redis_run_id())
if not gathering or rank_key(gathering.run, gathering.rank) ~= a.run then return 0 end
end_gathering(gathering)
R('HSET', 'gq:gathering:' .. gathering.queue, 'redis_run', gathering.redis_run)
R('PEXPIRE', 'gq:gathering:' .. gathering.queue, a.rest_ms)
return 1
