-- Make a staged batch visible, all at once.
local key = 'gq:batch:' .. a.batch
local batch = read_hash(key)
if batch.token ~= a.token then return 0 end
if batch.submitted then return 1 end
R('ZREM', 'gq:batches:hidden', a.batch)
R('ZADD', 'gq:batches:open', a.batch, a.batch)
R('HSET', 'gq:latest', batch.user, a.batch)
if not batch.pool then R('SADD', 'gq:unwaited:' .. batch.user, a.batch) end
R('HSET', key, 'submitted', now, 'queued', batch.last - batch.first + 1)
for id = tonumber(batch.first), tonumber(batch.last) do R('ZADD', 'gq:state:queued', id, id) end
for _, name in ipairs(R('SMEMBERS', key .. ':queues')) do
  R('SADD', 'rq:queues', 'rq:queue:' .. name)
  local head = R('LINDEX', 'rq:queue:' .. name, 0)
  if head then open_queue(name, head) end
end
-- Members in earlier batches may have ended by now, so they are counted here.
for _, gate in ipairs(a.gates) do
  for _, id in ipairs(gate.outside) do
    local job = read_job(id)
    if job.state then
      R('SADD', 'gq:feeds:' .. id, gate.name)
      if not job.closed then R('HINCRBY', 'gq:gate:' .. gate.name, 'open', 1) end
      if job.bad then R('ZADD', 'gq:gate:' .. gate.name .. ':bad', id, id) end
    end
  end
end
for _, gate in ipairs(a.gates) do
  for _, id in ipairs(R('LRANGE', 'gq:gate:' .. gate.name .. ':waiters', 0, -1)) do
    enqueue(read_job(id), {})
    ripple(id)
  end
end
wake_a_worker = true
return 1
