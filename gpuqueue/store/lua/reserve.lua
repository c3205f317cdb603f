-- Begin a submit: take a batch number and a range of job ids. Nobody sees them before `publish`.
-- A Redis that has just started may be a restored one, so its workers get a moment to say which ids they have seen.
if redis_uptime_s() < a.await_workers_s then
  local meta = read_hash('gq:meta')
  local none_reported = meta.last_beat and meta.redis_run ~= redis_run_id()
    and R('ZCOUNT', 'gq:beats', '(' .. meta.last_beat, '+inf') > 0
  if none_reported or R('EXISTS', 'gq:awaited') == 1 then return {} end
end
R('SET', 'gq:format', a.format)
local batch, last = R('INCR', 'gq:last_batch'), R('INCRBY', 'gq:last_job', a.count)
R('HSET', 'gq:batch:' .. batch, 'first', last - a.count + 1, 'last', last, 'gates', a.gates, 'reserved', now,
  unpack(a.fields))
R('ZADD', 'gq:batches:hidden', now, batch)
return {batch, last - a.count + 1}
