-- Queue ended jobs again. args.queues maps a job's queue to the one that it should join.
return apply_action(function(job)
  if not accepts('retry', job) and not was_revived(job) then return false end
  -- It could only be cancelled, and that would hide how it has ended.
  if job.state ~= 'cancelled' and select(2, check_gates(job)) then return false end
  end_halt(job.batch)
  local queue = args.queues[job.origin]
  enqueue(job, {origin = queue and define_queue(queue), tally = false, exit_code = false, retried_after = job.attempt})
  begin_afresh(job)
  if job.state ~= 'queued' then update_dependents(job.id) end -- it is now skipped, which some gates count otherwise
  return job.state == 'queued'
end)
