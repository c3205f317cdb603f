-- Write a part of a hidden batch. Its queues are in no index yet, so no worker takes from them.
if R('HGET', 'gq:batch:' .. a.batch, 'token') ~= a.token then return 0 end
if a.context then R('SET', 'gq:batch:' .. a.batch .. ':context', a.context) end
for _, queue in ipairs(a.queues or {}) do define_queue(queue) end
for _, gate in ipairs(a.gates or {}) do
  R('HSET', 'gq:gate:' .. gate.name, 'open', 0, 'strict', gate.strict, 'members', gate.members, 'reason', gate.reason)
end
-- A member in an earlier batch may have ended by now. From here on, its changes are counted in the gate.
for _, link in ipairs(a.links or {}) do
  local gate, id, inside = unpack(link)
  local found = inside and {'queued'} or R('HMGET', 'rq:job:' .. id, 'state', 'closed', 'bad')
  if found[1] and R('SADD', 'gq:feeds:' .. id, gate) == 1 then
    if not found[2] then R('HINCRBY', 'gq:gate:' .. gate, 'open', 1) end
    if found[3] then R('ZADD', 'gq:gate:' .. gate .. ':bad', id, id) end
  end
end
for _, row in ipairs(a.jobs or {}) do
  local id, queue, description, needs, spec = unpack(row)
  R('SET', 'gq:spec:' .. id, spec)
  R('HSET', 'rq:job:' .. id, 'origin', queue, 'description', description, 'state', 'queued', 'batch', a.batch,
    'attempt', 0, 'status', needs == '' and 'queued' or 'deferred', unpack(a.shared))
  if needs == '' then
    R('RPUSH', 'rq:queue:' .. queue, id)
  else
    R('HSET', 'rq:job:' .. id, 'needs', needs)
    R('ZADD', 'rq:deferred:' .. queue, '+inf', id)
    for gate in string.gmatch(needs, '%S+') do R('RPUSH', 'gq:gate:' .. gate .. ':waiters', id) end
  end
end
return 1
