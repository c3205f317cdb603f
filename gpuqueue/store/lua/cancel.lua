-- End jobs. A running job only gets a stop request: its worker ends it, now or when it returns.
return apply_action(function(job)
  local reason = 'cancelled by ' .. args.user
  if job.state == 'running' then return request_stop(job, 'cancel', reason) end
  if accepts('cancel', job) or job.failure == 'dependency' then move(job, 'cancelled', {failure = false, reason = reason}) end
  return job.state == 'cancelled'
end)
