-- Note why a batch's webhook was not delivered, or that it has been. A batch that was deleted meanwhile stays deleted.
even_when_full()
local key = 'gq:batch:' .. a.batch
if R('HEXISTS', key, 'submitted') == 0 then return 0 end
return a.error and R('HSET', key, 'notify_error', a.error) or R('HDEL', key, 'notify_error')
