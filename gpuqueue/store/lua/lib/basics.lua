-- The files in this folder stand before every script, after constants such as FORMAT and STATES, which come from
-- Python. A script reads its arguments from `args`, and changes a job's state only through `move`. docs/internals/storage.md
-- lists the keys.
local redis_call, call_count = redis.call, 0
local function call(...)
  call_count = call_count + 1
  return redis_call(...)
end

local args = cjson.decode(ARGV[1])
local stored_format, migration = unpack(call('MGET', 'gq:format', 'gq:migration'))
stored_format = tonumber(stored_format or FORMAT)
if stored_format > FORMAT then return redis.error_reply('NEWERFORMAT') end
if (stored_format < FORMAT or migration) and not args.is_migration then return redis.error_reply('OLDERFORMAT') end

local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

-- What `conclude` must see to at the script's end.
local touched_batches = {}
local reopened_batches = {} -- those with a gate that had let its waiters through, and no longer does
local queue_changes = {} -- by queue and job id: whether the queue's list has the job, and whether it should
local wake_a_worker = false
local has_backlog = false

-- Redis serves nobody else while a script runs, so long work stops here and goes on in another call.
local function is_out_of_time()
  return call_count >= args.max_calls
end

-- At its memory limit Redis refuses a script only if its first write could add data. Jobs must still start, end and be
-- cancelled then, or nothing could ever be cleaned.
local function allow_when_full()
  call('DEL', 'gq:nothing')
end

-- Run one command with any number of values: `unpack` takes only a few thousand.
local function call_with(command, key, values)
  for i = 1, #values, 1000 do call(command, key, unpack(values, i, math.min(i + 999, #values))) end
end

local function read_hash(key)
  local flat, hash = call('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

-- A batch is hidden while it is being written or deleted.
local function is_published(batch)
  return batch and call('HEXISTS', 'gq:batch:' .. batch, 'submitted') == 1
end

-- The first line of a job's envelope, which is its spec as JSON. Scripts only pass it on: cjson cannot read every command.
local function public_spec(id)
  local envelope = call('GET', 'gq:spec:' .. id) or ''
  return string.sub(envelope, 1, (string.find(envelope, '\n', 1, true) or 0) - 1)
end

-- This changes each time that Redis restarts.
local function redis_run_id()
  return string.match(call('INFO', 'server'), 'run_id:(%w+)')
end

local function redis_uptime_s()
  return tonumber(string.match(call('INFO', 'server'), 'uptime_in_seconds:(%d+)'))
end

-- Returns whether the worker was listening. A Redis user with no right to channels must not leave a change half made,
-- and the worker's next heartbeat makes up for the message.
local function tell(worker, message)
  local listeners = redis.pcall('PUBLISH', 'gq:inbox:' .. worker, message)
  return type(listeners) == 'number' and listeners > 0
end
