-- Drop a worker that is still silent and has no jobs left.
local is_up = tonumber(call('ZSCORE', 'gq:beats', args.worker) or 0) > now
if is_up or call('EXISTS', 'gq:running:' .. args.worker) == 1 then return false end
call('ZREM', 'gq:beats', args.worker)
call('SREM', 'gq:awaited', args.worker)
call('DEL', 'gq:node:' .. args.worker)
return true
