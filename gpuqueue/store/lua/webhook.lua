-- Note why a batch's webhook was not delivered, or that it has been. A batch that was deleted meanwhile stays deleted.
allow_when_full()
if not is_published(args.batch) then return false end
local key = 'gq:batch:' .. args.batch
if args.error then call('HSET', key, 'notify_error', args.error) else call('HDEL', key, 'notify_error') end
return true
