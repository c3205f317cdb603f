-- Stands before every script. A script reads its arguments from `a`, and changes a job's state only through `move`.
-- docs/storage.md lists the keys.
local R = redis.call
local a = cjson.decode(ARGV[1])
if tonumber(R('GET', 'gq:format') or 0) > a.format then return redis.error_reply('NEWERFORMAT') end
local clock = R('TIME')
local now = clock[1] + clock[2] / 1e6

local RQ_STATUS = {queued = 'queued', held = 'deferred', running = 'started',
                   succeeded = 'finished', failed = 'failed', cancelled = 'canceled'}
local ENDED = {succeeded = true, failed = true, cancelled = true}
local touched_batches, wake_a_worker = {}, false

local function read_hash(key)
  local flat, hash = R('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function read_job(id)
  local job = read_hash('rq:job:' .. id)
  job.id = tostring(id)
  return job
end

-- Not while its batch is being written or deleted.
local function is_visible(job)
  return job.batch and R('HEXISTS', 'gq:batch:' .. job.batch, 'submitted') == 1
end

-- A field that is false is removed.
local function write_job(job, fields)
  for name, value in pairs(fields) do
    if value then R('HSET', 'rq:job:' .. job.id, name, value)
    elseif job[name] then R('HDEL', 'rq:job:' .. job.id, name) end
    job[name] = value or nil
  end
end

local function redis_run_id()
  return string.match(R('INFO', 'server'), 'run_id:(%w+)')
end

local function tell(worker, message)
  return R('PUBLISH', 'gq:inbox:' .. worker, message)
end

local function define_queue(queue)
  R('HSET', 'gq:queue:' .. queue.name, 'doc', queue.doc, 'lane', queue.lane, 'kind', queue.kind, 'batch', queue.batch)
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

local function leave_rq(job)
  if job.status == 'started' then
    R('ZREM', 'rq:wip:' .. job.origin, job.id .. ':' .. job.attempt)
  elseif job.status ~= 'queued' then
    R('ZREM', 'rq:' .. job.status .. ':' .. job.origin, job.id)
  else
    local list = 'rq:queue:' .. job.origin
    R('LREM', list, R('LINDEX', list, 0) == job.id and 1 or -1, job.id)
    if R('EXISTS', list) == 0 then
      local lane = R('HGET', 'gq:queue:' .. job.origin, 'lane')
      R('ZREM', 'gq:lane:' .. lane, job.origin)
      if R('EXISTS', 'gq:lane:' .. lane) == 0 then R('SREM', 'gq:lanes', lane) end
    end
  end
end

-- RQ expires registry entries by their score, hence +inf.
local function enter_rq(job)
  if job.status == 'started' then
    R('ZADD', 'rq:wip:' .. job.origin, '+inf', job.id .. ':' .. job.attempt)
  elseif job.status ~= 'queued' then
    R('ZADD', 'rq:' .. job.status .. ':' .. job.origin, '+inf', job.id)
  else
    local list = 'rq:queue:' .. job.origin
    local head = R('LINDEX', list, 0)
    R(head and tonumber(job.id) < tonumber(head) and 'LPUSH' or 'RPUSH', list, job.id)
    if not head then open_queue(job.origin, job.id) end
    wake_a_worker = true
  end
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
  end
end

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

-- Carry a job's change to the gates that it is a member of, and on to the jobs behind them.
-- A cancelled job stays open while its own gates are, or those behind it would pass what it waited for.
local function ripple(first)
  local work = {first}
  while #work > 0 do
    local job = read_job(table.remove(work))
    local closed = ENDED[job.state] and not (job.state == 'cancelled' and check_gates(job)) and '1' or nil
    local bad = ENDED[job.state] and job.state ~= 'succeeded' and '1' or nil
    local was_closed, was_bad = job.closed, job.bad
    if closed ~= was_closed or bad ~= was_bad then
      write_job(job, {closed = closed or false, bad = bad or false})
      for _, gate in ipairs(R('SMEMBERS', 'gq:feeds:' .. job.id)) do
        local key, flipped = 'gq:gate:' .. gate, false
        if closed ~= was_closed then flipped = R('HINCRBY', key, 'open', closed and -1 or 1) == (closed and 0 or 1) end
        if bad ~= was_bad then
          if bad then R('ZADD', key .. ':bad', job.id, job.id) else R('ZREM', key .. ':bad', job.id) end
          flipped = flipped or R('ZCARD', key .. ':bad') == (bad and 1 or 0)
        end
        for _, id in ipairs(flipped and R('LRANGE', key .. ':waiters', 0, -1) or {}) do
          local waiter = read_job(id)
          if is_visible(waiter) then
            if waiter.state == 'queued' or waiter.failure == 'dependency' then enqueue(waiter, {}) end
            work[#work + 1] = id
          end
        end
      end
    end
  end
end

-- Count a running job for its worker, user and batch (by = 1), or no longer (by = -1).
local function count_running(job, by)
  R(by > 0 and 'SADD' or 'SREM', 'gq:running:' .. job.worker, job.id)
  R('HINCRBYFLOAT', 'gq:batch:' .. job.batch, 'starts_sum', by * job.started)
  for _, placement in ipairs(cjson.decode(job.placements)) do
    for _, uuid in ipairs(placement.uuids or {}) do
      if R('HINCRBY', 'gq:share:' .. job.user, uuid, by) <= 0 then R('HDEL', 'gq:share:' .. job.user, uuid) end
    end
  end
end

local function start(job, attempt, started)
  move(job, 'running', {
    attempt = attempt, started = started, run = a.run, worker = a.worker, placements = a.placements, node = a.node,
    mem = a.mem or false, source = a.source or false, peak = false, exit_code = false, failure = false, reason = false})
  count_running(job, 1)
  R('DEL', 'gq:samples:' .. job.id)
end

-- Apply `change` to each job in a.ids, and return the ids for which it says no.
local function steer(change)
  local refused = {}
  for _, id in ipairs(a.ids) do
    local job = read_job(id)
    if is_visible(job) and change(job) then
      if a.forced and job.user ~= a.user then write_job(job, {forced = a.forced}) end
      ripple(id)
    else
      refused[#refused + 1] = id
    end
  end
  return refused
end

-- Runs after every script, when no job is between two states.
local function conclude(result)
  for batch in pairs(touched_batches) do
    local key = 'gq:batch:' .. batch
    local found = R('HMGET', key, 'queued', 'held', 'running', 'notify')
    if (found[1] or 0) + (found[2] or 0) + (found[3] or 0) > 0 then
      R('ZADD', 'gq:batches:open', batch, batch)
      R('ZREM', 'gq:batches:ended', batch)
      R('HDEL', 'gq:notices', batch)
    elseif R('ZREM', 'gq:batches:open', batch) == 1 then
      R('ZADD', 'gq:batches:ended', now, batch)
      if found[4] then R('HSET', 'gq:notices', batch, R('HGET', key, 'user')) end
    end
  end
  -- Any one worker will do: it works out which others have something to start, and wakes those.
  for _, worker in ipairs(wake_a_worker and R('ZREVRANGE', 'gq:beats', 0, 15) or {}) do
    if tell(worker, 'dispatch') > 0 then break end
  end
  return result
end
