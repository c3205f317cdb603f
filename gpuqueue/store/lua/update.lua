-- Change the options of jobs. Each row says how its job stood when the change was worked out, and a job that has been
-- claimed, ended or changed since is left alone. If such a job is `named`, all are. Returns the ids of those left alone.
even_when_full()
local stale, jobs, refuse_all = {}, {}, false
for i, row in ipairs(a.rows) do
  local job = read_job(row.id)
  if is_visible(job) and job.state == row.state and job.origin == row.origin and (job.run or '') == row.run
    and tonumber(job.revision or 0) == row.revision then
    jobs[i] = job
  else
    stale[#stale + 1], refuse_all = row.id, refuse_all or row.named
  end
end
if refuse_all then
  for i in pairs(jobs) do stale[#stale + 1] = a.rows[i].id end
  return stale
end
for i, row in ipairs(a.rows) do
  local job = jobs[i]
  if job then
    if row.envelope then R('SET', 'gq:spec:' .. job.id, row.envelope) end
    write_job(job, {revision = row.revision + 1, description = row.description, needs = row.needs})
    if a.forced and job.user ~= a.user then write_job(job, {forced = a.forced}) end
    if row.queue ~= job.origin then
      move(job, job.state, {origin = define_queue(a.queues[row.queue]), status = job.status, finished = job.finished})
    end
    if row.needs then
      if row.new_gate then R('RPUSH', 'gq:gate:' .. row.new_gate .. ':waiters', job.id) end
      if job.state == 'queued' then enqueue(job, {}) end
      update_gates(job)
    end
    if job.state == 'running' then tell_workers_of(job) end
    wake_a_worker = true
  end
end
work_off_backlog()
return stale
