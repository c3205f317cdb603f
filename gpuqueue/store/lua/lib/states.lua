-- Moving a job between states, with the indexes and counts that follow its state.
local MAX_LATELY_ENDED = 2000
local some_job_ended = false

local function has_ended(job)
  return job.state and STATES[job.state].ended
end

-- The state whose index lists the job, or nil.
local function indexed_state(id)
  for state in pairs(STATES) do
    if call('ZSCORE', 'gq:state:' .. state, id) then return state end
  end
end

-- Whether this is the job's first attempt, or the first since a person retried it.
local function is_first_start(job)
  return tonumber(job.attempt) == (job.retried_after or 0) + 1
end

local function move(job, state, fields)
  local old_state = job.state
  if job.status == 'queued' then set_ready(job, false) else leave_registry(job) end
  fields.state, fields.status = state, fields.status or STATES[state].rq_status
  -- An attempt that ends a job brings its own time.
  if fields.ended_waiting == nil then fields.ended_waiting = STATES[state].ended and not fields.finished and 1 end
  fields.finished = STATES[state].ended and (fields.finished or now) or false
  write_job(job, fields)
  if fields.origin then register_queue(job.origin) end
  if job.status == 'queued' then
    set_ready(job, true)
    wake_a_worker = true
  else
    enter_registry(job)
  end
  count_as_user(job)
  if job.service then touched_services[job.id] = true end
  if state == old_state then return end
  call('ZREM', 'gq:state:' .. old_state, job.id)
  call('ZADD', 'gq:state:' .. state, job.id, job.id)
  call('HINCRBY', 'gq:batch:' .. job.batch, old_state, -1)
  call('HINCRBY', 'gq:batch:' .. job.batch, state, 1)
  touched_batches[job.batch] = true
  if state == 'failed' then note_event(job, 'failure') end
  if state == 'running' and is_first_start(job) then note_event(job, 'start') end
  if has_ended(job) then
    -- A list that has to be cut shows the latest jobs to end, whatever their ids. Readers check each entry's state.
    call('ZADD', 'gq:lately_ended', job.finished, job.id)
    some_job_ended = true
  end
end

-- Make a job from `read_job` into a reply, which Python reads as a `Record`.
local function as_record(job)
  job.spec, job.data, job.codes = public_spec(job.id), nil, {}
  for attempt = 1, tonumber(job.attempt) do job.codes[tostring(attempt)] = job['code:' .. attempt] end
  if has_ended(job) and job.started then job.so_far = call('LINDEX', 'gq:attempts:' .. job.id, -1) end
  return job
end
