-- Ask for running jobs to be stopped and queued again.
-- A running job is only marked: its worker stops it, now or when it returns, and its verdict queues it again.
return steer(function(job)
  if job.state ~= 'running' or job.cancel then return false end
  write_job(job, {stop = 'requeue', stop_run = job.run, stop_detail = 'requeued by ' .. a.user})
  tell_workers_of(job)
  return true
end)
