-- Dependencies: gates, and the backlog that carries their changes to the jobs behind them in bounded steps.

-- Whether any gate before the job is still open, and a job that it needed and that did not succeed.
local function check_gates(job)
  local open, culprit = false, nil
  for gate in string.gmatch(job.needs or '', '%S+') do
    local found = R('HMGET', 'gq:gate:' .. gate, 'open', 'strict')
    open = open or tonumber(found[1]) > 0
    if found[2] == '1' then culprit = culprit or R('ZRANGE', 'gq:gate:' .. gate .. ':bad', 0, 0)[1] end
  end
  return open, culprit
end

-- Put a job where its gates say: in its queue, behind them, or cancelled.
local function enqueue(job, fields)
  local open, culprit = check_gates(job)
  if culprit then
    fields.failure, fields.reason = 'dependency', 'job ' .. culprit .. ', which it needs, did not succeed'
    return move(job, 'cancelled', fields)
  end
  fields.status, fields.failure, fields.reason = open and 'deferred' or 'queued', false, false
  if job.state ~= 'queued' or job.status ~= fields.status or fields.origin then move(job, 'queued', fields) end
end

-- A task in the backlog is named BATCH.PART. The part is a gate's number or `jobs`, to look again at that gate's waiters
-- or at all jobs of the batch, or `queues`, to show its queues to the scheduler. Jobs wait only for earlier ones, so
-- tasks are ordered by batch, and a batch's queues come last. A task that is listed again starts afresh.
local MOST_GATES_LISTED = math.ceil(a.budget / 40)
local PLACE_IN_BATCH = {jobs = 0, queues = 0.9}
local function add_to_backlog(batch, parts)
  for _, part in ipairs(#parts > MOST_GATES_LISTED and {'jobs'} or parts) do
    R('ZADD', 'gq:backlog', batch + (PLACE_IN_BATCH[part] or part / 1e7), batch .. '.' .. part)
    R('HDEL', 'gq:backlog:cursors', batch .. '.' .. part)
  end
end

-- Count a job's change in the gates that it is a member of. Returns whether that gave their waiters news.
-- A cancelled job stays open while its own gates are, or those behind it would pass what it waited for.
local function update_gates(job)
  local closed = ENDED[job.state] and not (job.state == 'cancelled' and check_gates(job)) and '1' or nil
  local bad = ENDED[job.state] and job.state ~= 'succeeded' and '1' or nil
  local was_closed, was_bad, flipped_by_batch = job.closed, job.bad, {}
  if closed == was_closed and bad == was_bad then return false end
  write_job(job, {closed = closed or false, bad = bad or false})
  for _, gate in ipairs(R('SMEMBERS', 'gq:feeds:' .. job.id)) do
    local key, flipped = 'gq:gate:' .. gate, false
    if closed ~= was_closed then flipped = R('HINCRBY', key, 'open', closed and -1 or 1) == (closed and 0 or 1) end
    local reopened = flipped and not closed
    if bad ~= was_bad then
      if bad then R('ZADD', key .. ':bad', job.id, job.id) else R('ZREM', key .. ':bad', job.id) end
      flipped = flipped or R('ZCARD', key .. ':bad') == (bad and 1 or 0)
    end
    if flipped then
      local batch, number = string.match(gate, '(%d+)%.(%d+)')
      flipped_by_batch[batch] = flipped_by_batch[batch] or {}
      table.insert(flipped_by_batch[batch], number)
      if reopened then reopened_batches[batch] = true end
    end
  end
  for batch, numbers in pairs(flipped_by_batch) do add_to_backlog(batch, numbers) end
  return next(flipped_by_batch) ~= nil
end

-- Put a job where its gates say now. Doing so once too often does no harm.
local function review(id)
  local job = read_job(id)
  if job.state == 'queued' or job.failure == 'dependency' then enqueue(job, {}) end
  update_gates(job)
end

-- Each of the next three does `count` items of a task, and returns where to go on, or nil at the end.
local function review_waiters(batch, cursor, count, number)
  local ids = R('LRANGE', 'gq:gate:' .. batch .. '.' .. number .. ':waiters', cursor, cursor + count - 1)
  for _, id in ipairs(ids) do review(id) end
  return #ids == count and cursor + count or nil
end

local function review_jobs(batch, cursor, count)
  local span = R('HMGET', 'gq:batch:' .. batch, 'first', 'last')
  local first, last = span[1] + cursor, tonumber(span[2])
  for id = first, math.min(first + count - 1, last) do review(id) end
  return first + count <= last and cursor + count or nil
end

local function show_queues(batch, cursor, count)
  R('HDEL', 'gq:batch:' .. batch, 'parked')
  local found = R('SSCAN', 'gq:batch:' .. batch .. ':queues', cursor, 'COUNT', count)
  for _, name in ipairs(found[2]) do
    R('SADD', 'rq:queues', 'rq:queue:' .. name)
    local head = R('LINDEX', 'rq:queue:' .. name, 0)
    if head then open_queue(name, head) end
  end
  wake_a_worker = true
  return found[1] ~= '0' and found[1] or nil
end

-- Do as much of the backlog as this call has time for.
local function work_off_backlog()
  local count = math.ceil(a.budget / 400)
  while true do
    local task = R('ZRANGE', 'gq:backlog', 0, 0)[1]
    behind = task ~= nil
    if not task or spent() then return end
    local batch, part = string.match(task, '(%d+)%.(%w+)')
    local work = part == 'queues' and show_queues or part == 'jobs' and review_jobs or review_waiters
    local cursor = is_visible({batch = batch}) and work(batch, R('HGET', 'gq:backlog:cursors', task) or 0, count, part)
    if cursor then
      R('HSET', 'gq:backlog:cursors', task, cursor)
    else
      R('ZREM', 'gq:backlog', task)
      R('HDEL', 'gq:backlog:cursors', task)
    end
  end
end

-- Carry a job's change to the gates that it is a member of, and on to the jobs behind them.
local function ripple(id)
  if update_gates(read_job(id)) then work_off_backlog() end
end

-- Keep every worker, of any version, from a batch whose queues may still hold jobs that have to wait again.
local function park(batch)
  if is_parked(batch) or not is_visible({batch = batch}) then return end
  R('HSET', 'gq:batch:' .. batch, 'parked', 1)
  for _, lane in ipairs(R('SMEMBERS', 'gq:lanes')) do
    local key = 'gq:lane:' .. lane
    if R('ZDIFFSTORE', key, 2, key, 'gq:batch:' .. batch .. ':queues') == 0 then R('SREM', 'gq:lanes', lane) end
  end
  add_to_backlog(batch, {'queues'})
end
