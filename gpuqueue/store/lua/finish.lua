-- End an attempt with its verdict. Only the run that holds the job can, and only once.
local job = read_job(a.id)
if job.state ~= 'running' or job.run ~= a.run then return 0 end
count_running(job, -1)
local state = job.cancel and a.state ~= 'succeeded' and 'cancelled' or a.state
local fields = {cancel = false, origin = a.queue and define_queue(a.queue), tally = a.tally}
if a.attempt then
  R('RPUSH', 'gq:attempts:' .. job.id, a.attempt)
  R('SET', 'gq:tail:' .. job.id, ARGV[2])
  if a.samples then R('SET', 'gq:samples:' .. job.id, a.samples) end
  fields.exit_code, fields.peak, fields.mem, fields.source = a.exit_code, a.peak, a.mem, a.source
  fields.finished = math.min(now, job.started + a.seconds)
  if state == 'succeeded' then R('HINCRBYFLOAT', 'gq:batch:' .. job.batch, 'succeeded_s', a.seconds) end
  for _, day in ipairs(a.usage) do
    R('HINCRBYFLOAT', 'gq:usage:' .. day.day, 'gpu:' .. job.user, day.gpu_s)
    R('HINCRBYFLOAT', 'gq:usage:' .. day.day, 'mem:' .. job.user, day.mib_s)
    R('EXPIRE', 'gq:usage:' .. day.day, a.keep_usage_s)
  end
else
  -- It was claimed but never launched, so it was no attempt.
  fields.attempt, fields.started, fields.placements, fields.node = job.attempt - 1, false, false, false
end
if state == 'queued' then
  enqueue(job, fields)
else
  fields.failure = state == 'failed' and a.failure or false
  fields.reason = state == 'cancelled' and job.cancel or a.reason or false
  move(job, state, fields)
end
ripple(job.id)
return 1
