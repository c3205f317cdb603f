-- Give a worker the first job of a queue. What its snapshot may have missed is checked again.
if a.redis_run ~= redis_run_id() or R('EXISTS', 'gq:awaited') == 1 then return 'restarted' end
if not R('ZSCORE', 'gq:beats', a.worker) or R('SISMEMBER', 'gq:drained', a.node) == 1 then return 'closed' end
local id = R('LINDEX', 'rq:queue:' .. a.queue, 0)
if not id then return 'gone' end
local job, limits = read_job(id), read_hash('gq:limits')
if limits.max_gpus and #a.uuids > 0 then
  local held = R('HLEN', 'gq:share:' .. job.user)
  for _, uuid in ipairs(a.uuids) do held = held + 1 - R('HEXISTS', 'gq:share:' .. job.user, uuid) end
  if held > tonumber(limits.max_gpus) then return 'limit' end
end
if a.stagger_ms > 0 and not R('SET', 'gq:stagger:' .. job.batch, 1, 'PX', a.stagger_ms, 'NX') then return 'paused' end
start(job, job.attempt + 1, now)
R('HSET', 'gq:queue:' .. a.queue, 'since', now)
R('HSET', 'gq:served', job.user, now)
return {id, R('HGETALL', 'rq:job:' .. id), R('GET', 'gq:spec:' .. id), limits.time_limit or ''}
