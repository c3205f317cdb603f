-- End an attempt with its verdict. Only the attempt that holds the job can be ended, and only once.
even_when_full()
local job = read_job(a.id)
local rank = rank_of(job, a.run)
if not rank or (job.ranks and R('HEXISTS', 'gq:ended_ranks:' .. job.id, rank) == 1) then return 0 end
if job.ranks and not end_rank(job, rank) then return 1 end
count_running(job, -1)
wake_a_worker = R('HEXISTS', 'gq:batch:' .. job.batch, 'capped') == 1 -- its place may go to a job on another node
local state = job.cancel and a.state ~= 'succeeded' and 'cancelled' or a.state
-- A requeue that was accepted holds even if the attempt has failed, or reached its limit, before its worker heard of it.
if state == 'failed' and job.stop == 'requeue' and job.stop_run == job.run then state = 'queued' end
local fields = {cancel = false, so_far = false, origin = a.queue and define_queue(a.queue), tally = a.tally}
fields.ranks, fields.failing = false, false
-- A job that waits again keeps these, since one that has given way may stop no other.
if state ~= 'queued' then fields.stop, fields.stop_run, fields.stop_detail = false, false, false end
if a.attempt then
  R('RPUSH', 'gq:attempts:' .. job.id, a.attempt)
  R('SET', 'gq:tail:' .. job.id, a.tail or ARGV[2])
  if a.samples then R('SET', 'gq:samples:' .. job.id, a.samples) end
  fields.exit_code, fields.peak, fields.mem, fields.source = a.exit_code, a.peak, a.mem, a.source
  fields.finished = math.min(now, job.started + a.seconds)
  if state == 'succeeded' then R('HINCRBYFLOAT', 'gq:batch:' .. job.batch, 'succeeded_s', a.seconds) end
  for _, day in ipairs(a.usage) do
    R('HINCRBYFLOAT', 'gq:usage:' .. day.day, 'gpu:' .. job.user, day.gpu_s)
    R('HINCRBYFLOAT', 'gq:usage:' .. day.day, 'mem:' .. job.user, day.mib_s)
    R('EXPIRE', 'gq:usage:' .. day.day, a.keep_usage_s)
    if day.core_s + day.ram_mib_s > 0 then -- in a key of their own, since the first release takes no other field there
      R('HINCRBYFLOAT', 'gq:host_usage:' .. day.day, 'cores:' .. job.user, day.core_s)
      R('HINCRBYFLOAT', 'gq:host_usage:' .. day.day, 'ram:' .. job.user, day.ram_mib_s)
      R('EXPIRE', 'gq:host_usage:' .. day.day, a.keep_usage_s)
    end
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
  if state == 'succeeded' and job.reason then R('ZADD', 'gq:remarks', job.id, job.id) end
end
ripple(job.id)
return 1
