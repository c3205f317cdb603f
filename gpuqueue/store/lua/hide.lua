-- Begin to delete an ended batch. From here on it cannot be seen or retried.
if call('ZCOUNT', 'gq:backlog', '-inf', '(' .. (args.batch + 1)) > 0 then return false end -- a retry may be about to revive it
if call('HEXISTS', 'gq:undoing', args.batch) == 1 then return false end
if call('ZREM', 'gq:batches:ended', args.batch) == 0 then return false end
local key = 'gq:batch:' .. args.batch
local first, last = unpack(call('HMGET', key, 'first', 'last'))
for state in pairs(STATES) do call('ZREMRANGEBYSCORE', 'gq:state:' .. state, first, last) end
call('ZREMRANGEBYSCORE', 'gq:remarks', first, last)
call('HDEL', key, 'submitted')
call('HDEL', 'gq:notices', args.batch)
call('ZADD', 'gq:batches:hidden', 0, args.batch)
return true
