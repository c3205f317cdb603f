-- Begin a submit: take a batch number and a range of job ids. Nobody sees them before `publish`.
R('SET', 'gq:format', a.format)
local batch, last = R('INCR', 'gq:last_batch'), R('INCRBY', 'gq:last_job', a.count)
R('HSET', 'gq:batch:' .. batch, 'first', last - a.count + 1, 'last', last, 'gates', a.gates, unpack(a.fields))
R('ZADD', 'gq:batches:hidden', now, batch)
return {batch, last - a.count + 1}
