-- Give up a batch that has not been published, so that `erase` may delete it. Returns false if it is too late.
local token, submitted = unpack(call('HMGET', 'gq:batch:' .. args.batch, 'token', 'submitted'))
if token ~= args.token or submitted then return false end
call('HDEL', 'gq:batch:' .. args.batch, 'token')
call('ZADD', 'gq:batches:hidden', 0, args.batch)
return true
