-- Fail jobs of a queue that can never start. Returns whether there may be more.
allow_when_full()
local ids = call('LRANGE', ready_key(args.queue), 0, 999)
for _, id in ipairs(ids) do
  local job = read_job(id)
  if not drop_if_stray(job, args.queue) then
    if is_parked(job.batch) then return false end
    -- The failure of one before it may have cancelled it.
    if job.status == 'queued' then move(job, 'failed', {failure = 'launch', reason = args.reason}) end
    update_dependents(id)
  end
  if is_out_of_time() then break end
end
return #ids > 0
