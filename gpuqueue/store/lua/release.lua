-- Queue held jobs again.
return apply_action(function(job)
  if not accepts('release', job) then return job.state == 'queued' end
  end_halt(job.batch)
  enqueue(job, {})
  return true
end)
