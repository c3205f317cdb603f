-- Drop a worker that is still silent and has no jobs left.
if tonumber(R('ZSCORE', 'gq:beats', a.worker) or 0) > now or R('EXISTS', 'gq:running:' .. a.worker) == 1 then return 0 end
R('ZREM', 'gq:beats', a.worker)
R('ZREM', 'gq:dispatchers', a.worker)
R('SREM', 'gq:awaited', a.worker)
R('DEL', 'gq:node:' .. a.worker)
return 1
