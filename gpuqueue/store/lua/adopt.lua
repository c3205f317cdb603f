-- A worker has a run that Redis does not list as its own. Either the claim was lost, or the run is out of date.
local job = read_job(a.id)
if job.token ~= a.token then return 'foreign' end
if job.state == 'running' and job.run == a.run then return 'adopted' end
if tonumber(job.attempt) >= a.attempt or ENDED[job.state] then return 'superseded' end
if job.state == 'running' then count_running(job, -1) end
start(job, a.attempt, a.started)
return 'adopted'
