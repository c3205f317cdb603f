-- End one rank of a job's running attempt, with the report in `args` and the end of its output in ARGV[2]. The last
-- rank to end also ends the attempt. Returns false if the rank does not hold the job, or has already ended.
allow_when_full()
local job = read_job(args.id)
local rank = rank_of(job, args.run)
if not rank or has_rank_ended(job, rank) then return false end
if args.written then add_written(job.batch, args.written) end
if call('EXISTS', written_key(job.batch)) == 1 then
  for _, gate in ipairs(call('SMEMBERS', 'gq:feeds:' .. job.id)) do pass_on_written(job.batch, gate) end
end

-- Returns every rank's report, or nil while some rank still runs.
local function all_reports()
  local reports, stored = {}, read_hash('gq:ended_ranks:' .. job.id)
  for other = 0, #placements_of(job) - 1 do
    local text = stored[tostring(other)]
    if other ~= rank and not text then return nil end
    reports[other + 1] = other == rank and args or cjson.decode(text)
    reports[other + 1].tail = other == rank and ARGV[2] or stored['tail:' .. other]
  end
  return reports
end

local reports = all_reports()
if not reports then
  call('HSET', 'gq:ended_ranks:' .. job.id, rank, ARGV[1], 'tail:' .. rank, ARGV[2])
  call('HDEL', 'gq:running:' .. placements_of(job)[rank + 1].worker, job.id)
  if args.state ~= 'succeeded' then request_stop(job, 'peer', args.reason or ('rank ' .. rank .. ' has ended')) end
  return true
end

local function precedes(one, other)
  if one[1] ~= other[1] then return one[1] < other[1] end
  return one[2] < other[2]
end

-- The report that best explains the end stands for the whole attempt.
local deciding, first_reason = reports[1], nil
for _, report in ipairs(reports) do
  first_reason = first_reason or report.reason
  if precedes(report.precedence, deciding.precedence) then deciding = report end
end
end_attempt(job)
call('RPUSH', 'gq:attempts:' .. job.id, deciding.attempt)
call('SET', 'gq:tail:' .. job.id, reports[deciding.tail_of + 1].tail)
if deciding.samples then call('HSET', 'gq:samples:' .. job.id, job.attempt, deciding.samples) end

-- A cancel or a requeue holds even if the attempt has failed, or reached its limit, before its worker heard of it.
local state, reason, failure = deciding.state, deciding.reason, deciding.failure
if job.stop == 'served' then
  state, reason, first_reason = 'succeeded', nil, nil
elseif job.lost_service and state == 'succeeded' then
  state, reason, failure = 'failed', job.lost_service, 'service'
elseif failure == 'service' and job.uses then
  -- Its tunnel has found the service gone. If Redis has not heard so, no user starts until it answers again.
  if not job.lost_service then write_job(read_job(job.uses), {ready = false}) end
  write_job(job, {lost_service = reason})
  touched_services[job.uses] = true
  if outlook_of(job.uses) == 'gone' then state, reason = 'failed', why_gone(job.uses) end
end
if state == 'succeeded' and not must_run_again(job) then
  reason = first_reason
  if job.remark then reason = job.remark .. (reason and '; ' .. reason or '') end
  if job.rerun then reason = 'it ran again for order: ' .. job.rerun .. (reason and '; ' .. reason or '') end
elseif job.stop == 'cancel' then
  state, reason = 'cancelled', job.stop_detail
elseif must_run_again(job) then
  state = 'queued'
elseif (job.stop == 'requeue' or job.stop == 'standby') and state == 'failed' then
  state = 'queued'
end
for _, report in ipairs(reports) do add_usage(job, report, state, deciding) end
local fields = {
  origin = deciding.queue and define_queue(deciding.queue), tally = deciding.tally,
  exit_code = deciding.exit_code, peak = deciding.peak, mem = deciding.mem, source = deciding.source,
  finished = math.min(now, job.started + deciding.seconds), stop = false, stop_detail = false, so_far = false,
  stood_by = job.stop == 'standby' and 1,
  remark = state == 'queued' and (deciding.remark or job.remark) or false}
if call('EXISTS', files_key(job.id)) == 1 then
  call('HSET', files_key(job.id), 'end:' .. job.attempt, fields.finished)
  note_new_trace(job.id)
end
local is_restart = state == 'queued' and deciding.undoes and not job.undo and job.stop ~= 'requeue'
-- An attempt that was given up has a remark. It may have changed files that no trace tells of.
if is_restart and (deciding.remark or call('HEXISTS', files_key(job.id), 'changed:' .. job.attempt) == 1) then
  join_group(job, job.batch, placements_of(job)[1].worker, 'restart')
end
if job.undo then call_for_traces(job.undo) end
if state == 'queued' then
  enqueue(job, fields)
else
  fields.failure, fields.reason, fields.gave_way = state == 'failed' and failure or false, reason or false, false
  move(job, state, fields)
end
if state == 'succeeded' then
  call('HINCRBYFLOAT', 'gq:batch:' .. job.batch, 'succeeded_s', deciding.seconds)
  if reason then call('ZADD', 'gq:remarks', job.id, job.id) end
end
if count_towards_halt(job) then hold_batch_after(job) else update_dependents(job.id) end
return true
