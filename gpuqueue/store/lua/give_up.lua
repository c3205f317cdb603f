-- Fail jobs of a queue that can never start. Returns 1 while there may be more.
even_when_full()
local ids = R('LRANGE', 'rq:queue:' .. a.queue, 0, 999)
for _, id in ipairs(ids) do
  local job = read_job(id)
  if is_parked(job.batch) then return 0 end
  -- The failure of one before it may have cancelled it.
  if job.status == 'queued' then move(job, 'failed', {failure = 'launch', reason = a.reason}) end
  ripple(id)
  if spent() then break end
end
return #ids > 0 and 1 or 0
