-- Give a worker the first job of a queue. What its snapshot may have missed is checked again.
even_when_full()
if a.redis_run ~= redis_run_id() or R('EXISTS', 'gq:awaited') == 1 then return 'restarted' end
if not R('ZSCORE', 'gq:beats', a.worker) then return 'closed' end
local id = R('LINDEX', 'rq:queue:' .. a.queue, 0)
if not id then return 'gone' end
local job, limits = read_job(id), read_hash('gq:limits')
if is_parked(job.batch) then return 'gone' end
if is_drained_for(id, limits, a.node, cjson.decode(a.placements)[1].devices or {}) then return 'closed' end
if limits.max_time and time_limit_of(id, limits) > tonumber(limits.max_time) then return 'limit' end
local max_running = max_running_of(R('HGET', 'gq:queue:' .. a.queue, 'doc') or '')
if max_running then
  if tonumber(R('HGET', 'gq:batch:' .. job.batch, 'running') or 0) >= max_running then return 'limit' end
  R('HSET', 'gq:batch:' .. job.batch, 'capped', 1)
end
local gathering, not_yet
if a.is_rank then gathering, not_yet = report_ready() end
if not_yet then return not_yet end
local max_gpus = limits['max_gpus:' .. job.user] or limits.max_gpus
if max_gpus and #a.uuids > 0 then
  local held = R('HLEN', 'gq:share:' .. job.user)
  for _, uuid in ipairs(a.uuids) do held = held + 1 - R('HEXISTS', 'gq:share:' .. job.user, uuid) end
  if held > tonumber(max_gpus) then return 'limit' end
end
if a.stagger_ms > 0 then
  local pauses = {'gq:stagger:' .. job.batch, 'gq:stagger:' .. (R('HGET', 'gq:queue:' .. a.queue, 'stagger') or job.batch)}
  if R('EXISTS', unpack(pauses)) > 0 then return 'paused' end
  for _, key in ipairs(pauses) do R('SET', key, 1, 'PX', a.stagger_ms) end
end
start(job, job.attempt + 1, now)
R('HSET', 'gq:queue:' .. a.queue, 'since', now)
R('HSET', 'gq:served', job.user, now)
if gathering then
  end_gathering(gathering)
  wake_a_worker = R('EXISTS', 'gq:lanes') == 1 -- other nodes may have waited for this queue's turn to gather
end
return {id, R('HGETALL', 'rq:job:' .. id), R('GET', 'gq:spec:' .. id), tostring(default_time_limit(limits) or '')}
