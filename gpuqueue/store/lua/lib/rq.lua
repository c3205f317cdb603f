-- RQ's keys. A job is an RQ job hash, a ready job is in its RQ queue, and any other is in one of that queue's registries.
local REGISTRIES = {started = 'wip', deferred = 'deferred', finished = 'finished', failed = 'failed', canceled = 'canceled'}

local function job_key(id)
  return 'rq:job:' .. id
end

-- The list of a queue's ready jobs, in order of id.
local function ready_key(queue)
  return 'rq:queue:' .. queue
end

local function registry_key(status, queue)
  return 'rq:' .. REGISTRIES[status] .. ':' .. queue
end

-- A job that does not exist has only its id.
local function read_job(id)
  local job = read_hash(job_key(id))
  job.id = tostring(id)
  return job
end

-- A field that is false is removed.
local function write_job(job, fields)
  for name, value in pairs(fields) do
    if value then
      call('HSET', job_key(job.id), name, value)
    elseif job[name] then
      call('HDEL', job_key(job.id), name)
    end
    job[name] = value or nil
  end
end

local function registry_entry(job)
  return job.status == 'started' and job.id .. ':' .. job.attempt or job.id
end

-- RQ expires registry entries by their score, hence +inf.
local function enter_registry(job)
  call('ZADD', registry_key(job.status, job.origin), '+inf', registry_entry(job))
end

local function leave_registry(job)
  call('ZREM', registry_key(job.status, job.origin), registry_entry(job))
end

-- Have RQ's tools list the queue.
local function register_queue(queue)
  call('SADD', 'rq:queues', ready_key(queue))
end

local function delete_rq_queue(queue)
  call('SREM', 'rq:queues', ready_key(queue))
  call('UNLINK', ready_key(queue))
  for status in pairs(REGISTRIES) do call('UNLINK', registry_key(status, queue)) end
end
