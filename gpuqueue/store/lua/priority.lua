-- Move waiting jobs to another priority. args.queues maps a job's queue to the one with the new priority.
return apply_action(function(job)
  local queue = args.queues[job.origin]
  if not queue or (job.state ~= 'queued' and job.state ~= 'held') then return false end
  if queue.name ~= job.origin then move(job, job.state, {origin = define_queue(queue), status = job.status}) end
  return true
end)
