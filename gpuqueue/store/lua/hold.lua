-- Keep queued jobs from starting.
return apply_action(function(job)
  if accepts('hold', job) then move(job, 'held', {hold_reason = args.reason or false}) end
  return job.state == 'held'
end)
