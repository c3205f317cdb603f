-- Begin to delete an ended batch. From here on it cannot be seen or retried.
if R('ZCOUNT', 'gq:backlog', '-inf', '(' .. (a.batch + 1)) > 0 then return 0 end -- a retry may be about to revive it
if R('ZREM', 'gq:batches:ended', a.batch) == 0 then return 0 end
local key = 'gq:batch:' .. a.batch
local ids = R('HMGET', key, 'first', 'last')
for state in pairs(ENDED) do R('ZREMRANGEBYSCORE', 'gq:state:' .. state, ids[1], ids[2]) end
R('ZREMRANGEBYSCORE', 'gq:remarks', ids[1], ids[2])
R('HDEL', key, 'submitted')
R('HDEL', 'gq:notices', a.batch)
R('ZADD', 'gq:batches:hidden', 0, a.batch)
return 1
