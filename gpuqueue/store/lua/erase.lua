-- Delete a part of a hidden batch. Returns 1 while there is more.
if not R('ZSCORE', 'gq:batches:hidden', a.batch) then return 0 end
local key = 'gq:batch:' .. a.batch
local batch = read_hash(key)
R('HDEL', key, 'token')
repeat
  if tonumber(batch.first) <= tonumber(batch.last) then
    local id = R('HINCRBY', key, 'last', -1) + 1
    batch.last = id - 1
    -- A cancelled job stays open while its own gates are, and nothing could close it once it is gone.
    local found = R('HMGET', 'rq:job:' .. id, 'state', 'closed', 'bad')
    if found[1] == 'cancelled' and not found[2] then
      behind = update_gates({id = tostring(id), state = found[1], bad = found[3] or nil}) or behind
    end
    R('UNLINK', 'rq:job:' .. id, 'gq:spec:' .. id, 'gq:feeds:' .. id, 'gq:attempts:' .. id, 'gq:tail:' .. id,
      'gq:samples:' .. id)
    R('ZREM', 'gq:lately_ended', id)
  elseif tonumber(batch.gates) > 0 then
    local name = a.batch .. '.' .. (batch.gates - 1)
    local gate = read_hash('gq:gate:' .. name)
    for first, last in string.gmatch(gate.members or '', '(%d+)-?(%d*)') do
      for id = math.max(tonumber(first), tonumber(gate.unlinked or 0) + 1), tonumber(last) or tonumber(first) do
        R('SREM', 'gq:feeds:' .. id, name)
        if spent() then
          R('HSET', 'gq:gate:' .. name, 'unlinked', id)
          return 1
        end
      end
    end
    batch.gates = R('HINCRBY', key, 'gates', -1)
    R('UNLINK', 'gq:gate:' .. name, 'gq:gate:' .. name .. ':bad', 'gq:gate:' .. name .. ':waiters')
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
until spent()
return 1
