-- Begin a submit: take a batch number and a range of job ids. Nobody sees them before `publish`.
-- A Redis that has just started may be a restored one, so its workers get a moment to say which ids they have seen.
if redis_uptime_s() < args.await_workers_s then
  local meta = read_hash('gq:meta')
  local none_reported = meta.last_beat and meta.redis_run ~= redis_run_id()
    and call('ZCOUNT', 'gq:beats', '(' .. meta.last_beat, '+inf') > 0
  if none_reported or call('EXISTS', 'gq:awaited') == 1 then return {must_wait = true} end
end
call('SET', 'gq:format', FORMAT)
local batch, last = call('INCR', 'gq:last_batch'), call('INCRBY', 'gq:last_job', args.count)
call('HSET', 'gq:batch:' .. batch, 'first', last - args.count + 1, 'last', last, 'gates', args.gates, 'reserved', now,
  unpack(args.fields))
call('ZADD', 'gq:batches:hidden', now, batch)
return {batch = batch, first_id = last - args.count + 1}
