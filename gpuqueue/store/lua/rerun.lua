-- Have jobs run again, each for its row's `why`. One that runs is stopped first. They wait for an undo in args.group.
-- A job that has had another attempt since its row was made is left alone, unless its plan is wrong: that holds for
-- every attempt. Returns the ids of those that were changed.
allow_when_full()
local changed = {}
for _, row in ipairs(args.rows) do
  local job = read_job(row.id)
  local is_news = args.cause == 'plan' or (tonumber(job.attempt) == row.attempt and not must_run_again(job))
  if is_published(job.batch) and is_news then
    write_job(job, {rerun = row.why, rerun_of = job.attempt, reruns = (job.reruns or 0) + 1, remark = false})
    join_group(job, job.undo or args.group, args.worker, args.cause)
    if job.state == 'failed' and args.cause == 'order' then excuse_failure(job) end
    if job.state == 'running' then
      request_stop(job, 'order', row.why)
    elseif job.state ~= 'cancelled' and job.state ~= 'held' then
      enqueue(job, {tally = false, exit_code = false})
    end
    update_gates(job)
    table.insert(changed, job.id)
  end
end
if #changed > 0 then call_for_traces(args.group) end
work_off_backlog()
return {ids = changed}
