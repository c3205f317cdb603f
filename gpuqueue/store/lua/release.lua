-- Queue held jobs again.
return apply_action(function(job)
  if not accepts('release', job) then return job.state == 'queued' end
  enqueue(job, {})
  return true
end)
