-- Keep queued jobs from starting.
return steer(function(job)
  if job.state == 'queued' then move(job, 'held', {hold_reason = a.reason or false}) end
  return job.state == 'held'
end)
