-- Delete a part of a hidden batch. Returns 1 while there is more.
if not R('ZSCORE', 'gq:batches:hidden', a.batch) then return 0 end
local key = 'gq:batch:' .. a.batch
local batch = read_hash(key)
R('HDEL', key, 'token')
for _ = 1, a.step do
  if tonumber(batch.first) <= tonumber(batch.last) then
    local id = R('HINCRBY', key, 'last', -1) + 1
    batch.last = id - 1
    R('DEL', 'rq:job:' .. id, 'gq:spec:' .. id, 'gq:feeds:' .. id, 'gq:attempts:' .. id, 'gq:tail:' .. id,
      'gq:samples:' .. id)
  elseif tonumber(batch.gates) > 0 then
    batch.gates = R('HINCRBY', key, 'gates', -1)
    local name = a.batch .. '.' .. batch.gates
    for first, last in string.gmatch(R('HGET', 'gq:gate:' .. name, 'members') or '', '(%d+)-?(%d*)') do
      for id = tonumber(first), tonumber(last) or tonumber(first) do R('SREM', 'gq:feeds:' .. id, name) end
    end
    R('DEL', 'gq:gate:' .. name, 'gq:gate:' .. name .. ':bad', 'gq:gate:' .. name .. ':waiters')
  else
    local name = R('SPOP', key .. ':queues')
    if not name then
      R('DEL', key, key .. ':context')
      R('SREM', 'gq:unwaited:' .. batch.user, a.batch)
      R('ZREM', 'gq:batches:hidden', a.batch)
      return 0
    end
    R('SREM', 'rq:queues', 'rq:queue:' .. name)
    for _, part in ipairs({'queue', 'deferred', 'finished', 'failed', 'canceled'}) do R('UNLINK', 'rq:' .. part .. ':' .. name) end
    R('DEL', 'gq:queue:' .. name)
  end
end
return 1
