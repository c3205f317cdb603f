-- A worker has an attempt that Redis does not list as its own. Either the claim was lost, or the attempt is out of date.
even_when_full()
local job = read_job(a.id)
if job.token ~= a.token or R('HEXISTS', 'gq:batch:' .. job.batch, 'submitted') == 0 then return 'foreign' end
local rank = rank_of(job, rank_key(a.run, a.rank))
if rank then return R('HEXISTS', 'gq:ended_ranks:' .. job.id, rank) == 1 and 'superseded' or 'adopted' end
-- A job that ended before this attempt began was retried, and that was lost too.
local ended_since = ENDED[job.state] and tonumber(job.finished) >= a.started
if tonumber(job.attempt) >= a.attempt or ended_since then return 'superseded' end
if job.state == 'running' then count_running(job, -1) end
start(job, a.attempt, a.started)
if job.ranks then tell_workers_of(job) end
ripple(job.id)
return 'adopted'
