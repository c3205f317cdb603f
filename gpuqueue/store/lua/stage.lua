-- Write a part of a hidden batch. Its queues are in no index yet, so no worker takes from them.
if R('HGET', 'gq:batch:' .. a.batch, 'token') ~= a.token then return 0 end
if a.context then R('SET', 'gq:batch:' .. a.batch .. ':context', a.context) end
for _, queue in ipairs(a.queues or {}) do define_queue(queue) end
for _, gate in ipairs(a.gates or {}) do
  R('HSET', 'gq:gate:' .. gate.name, 'open', #gate.inside, 'strict', gate.strict, 'members', gate.members,
    'reason', gate.reason)
  for _, id in ipairs(gate.inside) do R('SADD', 'gq:feeds:' .. id, gate.name) end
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
