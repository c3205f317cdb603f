-- Let the jobs of a group go on. A row with a `failure` fails its job instead, which may be one that waits behind them.
-- Returns false, and changes nothing, if the group has changed since args.since.
allow_when_full()
if call('HGET', 'gq:batch:' .. args.group, 'undo_since') ~= (args.since or false) then return false end
for _, row in ipairs(args.rows) do
  local job = read_job(row.id)
  if job.undo == tostring(args.group) then leave_group(job) end
  if not job.state then
    call('HDEL', group_key(args.group), row.id)
  elseif row.failure and (job.state == 'queued' or job.state == 'held') then
    move(job, 'failed', {failure = row.failure, reason = row.reason, rerun = false, exit_code = row.exit_code})
    update_gates(job)
  else
    review(job.id)
  end
end
if call('EXISTS', group_key(args.group)) == 0 then call('HDEL', 'gq:undoing', args.group) end
work_off_backlog()
return true
