-- Change the options of jobs. Each row says how its job stood when the change was worked out, and a job that has been
-- claimed, ended or changed since is left alone. If such a job is `named`, all are. Returns the ids of those left alone.
allow_when_full()
local stale, jobs, refuse_all = {}, {}, false
for i, row in ipairs(args.rows) do
  local job = read_job(row.id)
  if is_published(job.batch) and job.state == row.state and job.origin == row.origin and (job.run or '') == row.run
    and tonumber(job.revision or 0) == row.revision then
    jobs[i] = job
  else
    stale[#stale + 1], refuse_all = row.id, refuse_all or row.named
  end
end
if refuse_all then
  for i in pairs(jobs) do stale[#stale + 1] = args.rows[i].id end
  return {stale = stale}
end
for i, row in ipairs(args.rows) do
  local job = jobs[i]
  if job then
    if row.envelope then
      call('SET', 'gq:spec:' .. job.id, row.envelope)
      write_job(job, {kind = row.kind or false, time_limit = row.time_limit or false})
    end
    for _, snapshot in ipairs(row.new_snapshots or {}) do hold_snapshot(job.batch, snapshot, 1) end
    for _, snapshot in ipairs(row.old_snapshots or {}) do hold_snapshot(job.batch, snapshot, -1) end
    write_job(job, {revision = row.revision + 1, description = row.description, needs = row.needs})
    if job.user ~= args.user then write_job(job, {forced = args.forced}) end
    if row.queue ~= job.origin then
      move(job, job.state, {
        origin = define_queue(args.queues[row.queue]), status = job.status, finished = job.finished,
        ended_waiting = job.ended_waiting or false})
    end
    if row.needs then
      if row.new_gate then call('RPUSH', 'gq:gate:' .. row.new_gate .. ':waiters', job.id) end
      if job.state == 'queued' then enqueue(job, {}) end
      update_gates(job)
    end
    if job.state == 'running' then tell_workers_of(job) end
    wake_a_worker = true
  end
end
work_off_backlog()
return {stale = stale}
