-- Keep queued jobs from starting.
return steer(function(job)
  if job.state == 'queued' then move(job, 'held', {}) end
  return job.state == 'held'
end)
