-- `--fail-fast`. After that many failures in a row a batch is *halted*: each of its jobs that waits, or comes to wait,
-- is held. That lasts until a person releases or retries one of its jobs, or a failed job turns out to have started
-- too early.
local halts = {} -- by batch: the reason or false, since one script may ask for thousands of jobs

local function halt_reason(batch)
  if halts[batch] == nil then halts[batch] = call('HGET', 'gq:batch:' .. batch, 'halt') end
  return halts[batch]
end

local function hold_for_halt(job, fields)
  fields.hold_reason, fields.failure, fields.reason = halt_reason(job.batch), false, false
  move(job, 'held', fields)
  if call('HSETNX', 'gq:batch:' .. job.batch, 'halt_has_held', 1) == 1 then note_event(job, 'held') end
end

-- End the batch's halt, if it has one, and count its failures from 0 again. Held jobs stay held.
local function end_halt(batch)
  call('HDEL', 'gq:batch:' .. batch, 'halt', 'halt_has_held', 'in_a_row', 'row_has_gpu_job')
  halts[batch] = false
end

-- Whether an earlier job has yet to make up for a failure that came from the order, so that its files are missing.
local function follows_early_starter(job)
  local id = call('HGET', 'gq:batch:' .. job.batch, 'early_starter')
  return id and tonumber(id) < tonumber(job.id) and not has_ended(read_job(id))
end

-- Count a job whose attempt has just ended. Returns whether that has halted its batch. A halt that has found no job to
-- hold ends with the next success.
local function count_towards_halt(job)
  local key, has_gpu = 'gq:batch:' .. job.batch, placements_of(job)[1].uuids ~= nil
  local limit, has_held, row_has_gpu_job = unpack(call('HMGET', key, 'fail_fast', 'halt_has_held', 'row_has_gpu_job'))
  if not limit or has_held or (halt_reason(job.batch) and is_parked(job.batch)) then return false end
  -- A script's `mkdir` that succeeds says nothing of the launches that fail around it.
  if job.state == 'succeeded' and (has_gpu or not row_has_gpu_job) then end_halt(job.batch) end
  if job.state ~= 'failed' or follows_early_starter(job) then return false end
  if has_gpu then call('HSET', key, 'row_has_gpu_job', 1) end
  local count = call('HINCRBY', key, 'in_a_row', 1)
  if count < tonumber(limit) then return false end
  local which = count == 1 and 'job ' .. job.id .. ' failed' or count .. ' failed in a row, up to job ' .. job.id
  halts[job.batch] = which .. FAIL_FAST_MARK
  call('HSET', key, 'halt', halts[job.batch])
  return true
end

-- For tasks of the backlog: act on `count` of the batch's jobs in a state. Returns the id to go on from, or nil.
local function for_jobs_in(state, batch, cursor, count, act)
  local first, last = unpack(call('HMGET', 'gq:batch:' .. batch, 'first', 'last'))
  local from = string.format('%d', math.max(tonumber(first), tonumber(cursor)))
  local ids = call('ZRANGEBYSCORE', 'gq:state:' .. state, from, last, 'LIMIT', 0, count)
  for _, id in ipairs(ids) do
    local job = read_job(id)
    if job.state == state then act(job) end -- another program may have deleted it
  end
  return #ids == count and ids[count] + 1 or nil
end

local function hold_queued_jobs(batch, cursor, count)
  if not halt_reason(batch) then return nil end
  return for_jobs_in('queued', batch, cursor, count, function(job) hold_for_halt(job, {}) end)
end
