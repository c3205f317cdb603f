-- Queue ended jobs again. args.queues maps a job's queue to the one that it should join.
return apply_action(function(job)
  if not accepts('retry', job) and not was_revived(job) then return false end
  end_halt(job.batch)
  local queue = args.queues[job.origin]
  enqueue(job, {origin = queue and define_queue(queue), tally = false, exit_code = false, retried_after = job.attempt})
  begin_afresh(job)
  return job.state == 'queued'
end)
