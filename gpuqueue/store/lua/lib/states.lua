-- Moving a job between states, with the queues and registries that RQ and the scheduler read.
local function define_queue(queue)
  R('HSET', 'gq:queue:' .. queue.name, 'doc', queue.doc, 'lane', queue.lane, 'kind', queue.kind, 'batch', queue.batch)
  if queue.stagger then R('HSET', 'gq:queue:' .. queue.name, 'stagger', queue.stagger) end
  R('SADD', 'gq:batch:' .. queue.batch .. ':queues', queue.name)
  return queue.name
end

-- Show the scheduler a queue that has got its first job.
local function open_queue(name, head)
  local lane = R('HGET', 'gq:queue:' .. name, 'lane')
  R('HSET', 'gq:queue:' .. name, 'since', now)
  R('ZADD', 'gq:lane:' .. lane, head, name)
  R('SADD', 'gq:lanes', lane)
end

local function close_queue(name)
  local lane = R('HGET', 'gq:queue:' .. name, 'lane')
  R('ZREM', 'gq:lane:' .. lane, name)
  if R('EXISTS', 'gq:lane:' .. lane) == 0 then R('SREM', 'gq:lanes', lane) end
end

local function is_parked(batch)
  return R('HEXISTS', 'gq:batch:' .. batch, 'parked') == 1
end

-- A list is slow to change in its middle, so each queue is written once, at the end of the script.
local function set_queued(job, queued)
  local changes, id = queue_changes[job.origin] or {}, tonumber(job.id)
  changes[id] = changes[id] or {was_queued = not queued}
  changes[id].queued = queued
  queue_changes[job.origin] = changes
end

-- Keep the queue in order of id: take jobs off its nearer end as far as the changes reach, and put them back sorted.
local function write_queue(name, changes)
  local list, low, high = 'rq:queue:' .. name, math.huge, 0
  for id in pairs(changes) do low, high = math.min(low, id), math.max(high, id) end
  local head, tail = tonumber(R('LINDEX', list, 0)), tonumber(R('LINDEX', list, -1))
  local front = head and high - head < tail - low
  local reach = head and (front and high - head or tail - low) + 1 or 0
  local ids = {}
  for _, text in ipairs(reach > 0 and R(front and 'LPOP' or 'RPOP', list, reach) or {}) do
    local id = tonumber(text)
    if changes[id] then changes[id].was_queued = false else ids[#ids + 1] = id end
  end
  for id, change in pairs(changes) do
    if change.was_queued then R('LREM', list, 1, id) end -- an older version has put it out of order
    if change.queued then ids[#ids + 1] = id end
  end
  table.sort(ids, front and function(one, other) return one > other end or nil)
  call_with(front and 'LPUSH' or 'RPUSH', list, ids)
  local first = R('LINDEX', list, 0)
  if head and not first then close_queue(name) end
  if first and not head and not is_parked(R('HGET', 'gq:queue:' .. name, 'batch')) then open_queue(name, first) end
end

local function leave_rq(job)
  if job.status == 'started' then
    R('ZREM', 'rq:wip:' .. job.origin, job.id .. ':' .. job.attempt)
  elseif job.status ~= 'queued' then
    R('ZREM', 'rq:' .. job.status .. ':' .. job.origin, job.id)
  else
    set_queued(job, false)
  end
end

-- RQ expires registry entries by their score, hence +inf.
local function enter_rq(job)
  if job.status == 'started' then
    R('ZADD', 'rq:wip:' .. job.origin, '+inf', job.id .. ':' .. job.attempt)
  elseif job.status ~= 'queued' then
    R('ZADD', 'rq:' .. job.status .. ':' .. job.origin, '+inf', job.id)
  else
    set_queued(job, true)
    wake_a_worker = true
  end
end

-- A list that has to be cut shows the latest jobs to end, whatever their ids. Readers check each entry's state.
local MOST_LATELY_ENDED, some_ended = 2000, false
local function note_end(job)
  R('ZADD', 'gq:lately_ended', job.finished, job.id)
  some_ended = true
end

local function move(job, state, fields)
  local before = job.state
  leave_rq(job)
  fields.state, fields.status = state, fields.status or RQ_STATUS[state]
  fields.finished = ENDED[state] and (fields.finished or now) or false
  write_job(job, fields)
  if fields.origin then R('SADD', 'rq:queues', 'rq:queue:' .. job.origin) end
  enter_rq(job)
  if state ~= before then
    R('ZREM', 'gq:state:' .. before, job.id)
    R('ZADD', 'gq:state:' .. state, job.id, job.id)
    R('HINCRBY', 'gq:batch:' .. job.batch, before, -1)
    R('HINCRBY', 'gq:batch:' .. job.batch, state, 1)
    touched_batches[job.batch] = true
    if ENDED[state] then note_end(job) end
  end
end

-- Count a running job for its worker, user and batch (by = 1), or no longer (by = -1).
local function count_running(job, by)
  if job.ranks then
    R('DEL', 'gq:ended_ranks:' .. job.id)
  else
    R(by > 0 and 'SADD' or 'SREM', 'gq:running:' .. job.worker, job.id)
  end
  R('HINCRBYFLOAT', 'gq:batch:' .. job.batch, 'starts_sum', by * job.started)
  for number, placement in ipairs(cjson.decode(job.placements)) do
    if job.ranks then list_rank(job, placement.worker, by > 0 and number - 1) end
    for _, uuid in ipairs(placement.uuids or {}) do
      if R('HINCRBY', 'gq:share:' .. job.user, uuid, by) <= 0 then R('HDEL', 'gq:share:' .. job.user, uuid) end
    end
  end
end

local function start(job, attempt, started)
  move(job, 'running', {
    attempt = attempt, started = started, run = a.run, worker = a.worker, placements = a.placements, node = a.node,
    mem = a.mem or false, source = a.source or false, peak = false, exit_code = false, failure = false, reason = false,
    ranks = a.ranks or false, failing = false})
  if job.revision then write_job(job, {heard = job.revision, unheeded = false}) end
  count_running(job, 1)
  R('DEL', 'gq:samples:' .. job.id)
  R('ZREM', 'gq:remarks', job.id)
end
