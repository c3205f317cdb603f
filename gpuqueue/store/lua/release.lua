-- Queue held jobs again.
return steer(function(job)
  if job.state ~= 'held' then return job.state == 'queued' end
  enqueue(job, {})
  return true
end)
