-- Give up a batch that has not been published, so that `erase` may delete it. Returns 0 if it is too late.
local found = R('HMGET', 'gq:batch:' .. a.batch, 'token', 'submitted')
if found[1] ~= a.token or found[2] then return 0 end
R('HDEL', 'gq:batch:' .. a.batch, 'token')
R('ZADD', 'gq:batches:hidden', 0, a.batch)
return 1
