-- Ask for running jobs to be stopped. Each is queued again when its worker reports the end.
return apply_action(function(job)
  return accepts('requeue', job) and request_stop(job, 'requeue', 'requeued by ' .. args.user)
end)
