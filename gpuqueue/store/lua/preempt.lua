-- Have running jobs stopped for the first job of a queue, and keep their room for it. All of this happens, or nothing.
-- The room is kept only while the queue's `since` stays as it is, and any version changes that when it starts a job.
even_when_full()
local queue, jobs = read_hash('gq:queue:' .. a.queue), {}
local has_room = has_kept_room(queue)
if has_room or tonumber(R('LINDEX', 'rq:queue:' .. a.queue, 0)) ~= a.head then return 0 end
for _, stop in ipairs(a.stops) do
  local job = read_job(stop.id)
  if not rank_of(job, stop.run) or job.failing or job.cancel or job.stop_run == job.run then return 0 end
  jobs[#jobs + 1] = job
end
for _, job in ipairs(jobs) do
  write_job(job, {stop = 'preempt', stop_run = job.run, stop_detail = a.detail})
  tell_workers_of(job)
end
R('HSET', 'gq:queue:' .. a.queue, 'kept', a.room, 'kept_since', queue.since, 'kept_until', a.kept_until)
return 1
