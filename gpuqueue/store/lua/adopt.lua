-- A worker has a run that Redis does not list as its own. Either the claim was lost, or the run is out of date.
local job = read_job(a.id)
if job.token ~= a.token or R('HEXISTS', 'gq:batch:' .. job.batch, 'submitted') == 0 then return 'foreign' end
if job.state == 'running' and job.run == a.run then return 'adopted' end
-- A job that ended before this run began was retried, and that was lost too.
local ended_since = ENDED[job.state] and tonumber(job.finished) >= a.started
if tonumber(job.attempt) >= a.attempt or ended_since then return 'superseded' end
if job.state == 'running' then count_running(job, -1) end
start(job, a.attempt, a.started)
ripple(job.id)
return 'adopted'
