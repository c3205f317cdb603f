-- End jobs. A running job is only marked: its worker ends it, now or when it returns.
return steer(function(job)
  if job.state == 'running' then
    write_job(job, {cancel = 'cancelled by ' .. a.user})
    tell_workers_of(job)
  elseif not ENDED[job.state] or job.failure == 'dependency' then
    move(job, 'cancelled', {failure = false, reason = 'cancelled by ' .. a.user})
  end
  return job.state == 'running' or job.state == 'cancelled'
end)
