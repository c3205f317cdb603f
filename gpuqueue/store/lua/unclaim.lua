-- Put back a job that was claimed but never launched, or hold it for a reason. That counts as no attempt.
allow_when_full()
local job = read_job(args.id)
if not rank_of(job, args.run) then return false end
end_attempt(job)
call('HDEL', 'gq:samples:' .. job.id, job.attempt)
local fields = {
  origin = args.queue and define_queue(args.queue), attempt = job.attempt - 1,
  started = false, placements = false, stop = false, stop_detail = false, so_far = false}
if job.stop == 'cancel' then
  fields.reason = job.stop_detail
  move(job, 'cancelled', fields)
elseif args.hold_reason then
  fields.hold_reason = args.hold_reason
  move(job, 'held', fields)
else
  enqueue(job, fields)
end
update_dependents(job.id)
return true
