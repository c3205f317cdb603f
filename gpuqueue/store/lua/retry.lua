-- Queue ended jobs again. a.queues maps a job's queue to the one that it should join.
return steer(function(job)
  local queue = a.queues[job.origin]
  -- A job that the retry of its dependency has just revived counts as retried.
  if not ENDED[job.state] and not (job.state == 'queued' and a.ended[job.id]) then return false end
  enqueue(job, {origin = queue and define_queue(queue), tally = false, exit_code = false})
  return job.state == 'queued'
end)
