-- The files in this folder stand before every script. A script reads its arguments from `a`, and changes a job's state
-- only through `move`. docs/storage.md lists the keys.
local call, calls = redis.call, 0
local function R(...)
  calls = calls + 1
  return call(...)
end
local a = cjson.decode(ARGV[1])
if tonumber(R('GET', 'gq:format') or 0) > a.format then return redis.error_reply('NEWERFORMAT') end
local clock = R('TIME')
local now = clock[1] + clock[2] / 1e6

local RQ_STATUS = {queued = 'queued', held = 'deferred', running = 'started',
                   succeeded = 'finished', failed = 'failed', cancelled = 'canceled'}
local ENDED = {succeeded = true, failed = true, cancelled = true}
local touched_batches, wake_a_worker = {}, false
local queue_changes = {} -- by queue and job id: whether the job was in the queue, and whether it is now
local reopened_batches = {} -- those with a gate that had let its waiters through, and no longer does
local behind = false -- whether the caller should go on with the backlog

-- Redis serves nobody else while a script runs, so long work stops here and goes on in another call.
local function spent()
  return calls >= a.budget
end

-- At its memory limit Redis refuses a script only if its first write could add data. Jobs must still start, end and be
-- cancelled then, or nothing could ever be cleaned.
local function even_when_full()
  R('DEL', 'gq:nothing')
end

-- Run one command with any number of values: `unpack` takes only a few thousand.
local function call_with(command, key, values)
  for i = 1, #values, 1000 do R(command, key, unpack(values, i, math.min(i + 999, #values))) end
end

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

local function redis_uptime_s()
  return tonumber(string.match(R('INFO', 'server'), 'uptime_in_seconds:(%d+)'))
end

-- Returns whether the worker was listening. A Redis user with no right to channels must not leave a change half made,
-- and the worker's next heartbeat makes up for the message.
local function tell(worker, message)
  local listeners = redis.pcall('PUBLISH', 'gq:inbox:' .. worker, message)
  return type(listeners) == 'number' and listeners > 0
end
