-- Have running jobs stopped for the first job of a queue, and keep their room for it. All of this happens, or nothing.
-- The room is kept while the queue's `since` stays as it is, which is until it starts a job.
allow_when_full()
local queue, jobs = read_hash('gq:queue:' .. args.queue), {}
if has_kept_room(queue) or tonumber(queue_head(args.queue)) ~= args.head then return false end
if runs_into_drain(read_job(args.head), read_hash('gq:limits'), cjson.decode(args.placement)) then return false end
for _, stop in ipairs(args.stops) do
  local job = read_job(stop.id)
  if not rank_of(job, stop.run) or job.stop then return false end
  jobs[#jobs + 1] = job
end
for _, job in ipairs(jobs) do
  request_stop(job, 'preempt', args.detail)
  write_job(job, {gave_way = 1}) -- until it has started again, it may stop no other job
end
call('HSET', 'gq:queue:' .. args.queue, 'kept', args.room, 'kept_since', queue.since, 'kept_until', args.kept_until)
return true
