-- Have running jobs stopped for the first job of a queue, and keep their room for it. All of this happens, or nothing.
-- The room is kept while the queue's `since` stays as it is, which is until it starts a job.
allow_when_full()
local queue, jobs = read_hash('gq:queue:' .. args.queue), {}
if has_kept_room(queue) or tonumber(queue_head(args.queue)) ~= args.head then return false end
-- A job that is gathering has found room, which its own reservations may seem to fill.
if call('HGET', 'gq:gathering:' .. args.queue, 'redis_run') == redis_run_id() then return false end
local head, limits, placements = read_job(args.head), read_hash('gq:limits'), cjson.decode(args.placements)
for _, placement in ipairs(placements) do
  if runs_into_drain(head, limits, placement) then return false end
end
for _, stop in ipairs(args.stops) do
  local job = read_job(stop.id)
  if not rank_of(job, stop.run) or job.stop then return false end
  jobs[#jobs + 1] = job
end

-- Only its own worker knows whether a node can run the job, so each must agree. Those that have not yet are asked.
local all_agree = true
for _, placement in ipairs(placements) do
  if placement.worker ~= args.worker and call('EXISTS', 'gq:agreed:' .. args.head .. ':' .. placement.worker) == 0 then
    all_agree = false
    tell(placement.worker, 'dispatch')
  end
end
if not all_agree then
  call('SET', 'gq:agreed:' .. args.head .. ':' .. args.worker, 1, 'PX', args.agreed_ms)
  return false
end

for _, job in ipairs(jobs) do
  request_stop(job, 'preempt', args.detail)
  write_job(job, {gave_way = 1}) -- until it has started again, it may stop no other job
end
call('HSET', 'gq:queue:' .. args.queue, 'kept', args.room, 'kept_since', queue.since, 'kept_until', args.kept_until)
return true
