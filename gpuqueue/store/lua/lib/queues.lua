-- Queues of ready jobs, and the lanes through which the scheduler finds them.

-- Store a queue as Python's `definition` gives it, and return its name.
local function define_queue(queue)
  local fields = {}
  for name, value in pairs(queue) do
    if name ~= 'name' then
      fields[#fields + 1] = name
      fields[#fields + 1] = value
    end
  end
  call('HSET', 'gq:queue:' .. queue.name, unpack(fields))
  call('SADD', 'gq:batch:' .. queue.batch .. ':queues', queue.name)
  return queue.name
end

-- The id of the queue's first ready job, or false.
local function queue_head(name)
  return call('LINDEX', ready_key(name), 0)
end

-- Show the scheduler a queue that has got its first job.
local function open_queue(name, head)
  local lane = call('HGET', 'gq:queue:' .. name, 'lane')
  call('HSET', 'gq:queue:' .. name, 'since', now)
  call('ZADD', 'gq:lane:' .. lane, head, name)
  call('SADD', 'gq:lanes', lane)
end

local function close_queue(name)
  local lane = call('HGET', 'gq:queue:' .. name, 'lane')
  call('ZREM', 'gq:lane:' .. lane, name)
  if call('EXISTS', 'gq:lane:' .. lane) == 0 then call('SREM', 'gq:lanes', lane) end
end

-- No job of a parked batch starts; see `park`.
local function is_parked(batch)
  return call('HEXISTS', 'gq:batch:' .. batch, 'parked') == 1
end

-- A list is slow to change in its middle, so each queue is written once, at the end of the script.
local function set_ready(job, is_ready)
  local changes, id = queue_changes[job.origin] or {}, tonumber(job.id)
  changes[id] = changes[id] or {is_listed = not is_ready}
  changes[id].is_ready = is_ready
  queue_changes[job.origin] = changes
end

-- Take a job off the queue that does not belong there, since another program has deleted it or put it there. It must
-- neither start nor hold up those behind it. Returns whether it was one.
local function drop_if_stray(job, queue)
  if job.state == 'queued' and job.origin == queue then return false end
  set_ready({id = job.id, origin = queue}, false)
  return true
end

-- Keep the queue in order of id: take jobs off its nearer end as far as the changes reach, and put them back sorted.
local function write_queue(name, changes)
  local list, low, high = ready_key(name), math.huge, 0
  for id in pairs(changes) do low, high = math.min(low, id), math.max(high, id) end
  local head, tail = tonumber(queue_head(name)), tonumber(call('LINDEX', list, -1))
  local at_front = head and high - head < tail - low
  local reach = head and (at_front and high - head or tail - low) + 1 or 0
  local ids = {}
  if reach > 0 then
    for _, text in ipairs(call(at_front and 'LPOP' or 'RPOP', list, reach)) do
      local id = tonumber(text)
      if changes[id] then changes[id].is_listed = false else ids[#ids + 1] = id end
    end
  end
  for id, change in pairs(changes) do
    if change.is_listed then call('LREM', list, 1, id) end -- another program, such as `rq requeue`, has broken the order
    if change.is_ready then ids[#ids + 1] = id end
  end
  table.sort(ids, at_front and function(one, other) return one > other end or nil)
  call_with(at_front and 'LPUSH' or 'RPUSH', list, ids)
  local new_head = queue_head(name)
  if head and not new_head then close_queue(name) end
  if new_head and not head and not is_parked(call('HGET', 'gq:queue:' .. name, 'batch')) then open_queue(name, new_head) end
end
