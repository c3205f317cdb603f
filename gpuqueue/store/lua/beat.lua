-- A worker's heartbeat. It leaves its advert, and learns what Redis thinks it runs.
even_when_full()
R('SET', 'gq:format', a.format, 'NX')
local redis_run, meta = redis_run_id(), read_hash('gq:meta')
if meta.redis_run ~= redis_run then
  -- Redis has restarted and may have lost the last claims. Nothing starts until the workers have reported theirs.
  for _, worker in ipairs(R('ZRANGEBYSCORE', 'gq:beats', '(' .. (meta.last_beat or 0), '+inf')) do
    R('SADD', 'gq:awaited', worker)
  end
  R('PEXPIRE', 'gq:awaited', math.ceil(a.offline_after_s * 1000))
end
if a.reported_to == redis_run and R('SREM', 'gq:awaited', a.worker) == 1 then wake_a_worker = true end
-- A Redis that was restored from a backup, or that has lost its data, must not give out the same ids again.
local function at_least(key, seen)
  local last = tonumber(R('GET', key) or 0)
  if seen > last then R('SET', key, string.format('%d', seen)) end
  return math.max(seen, last)
end
local last_ids = {at_least('gq:last_job', a.last_job), at_least('gq:last_batch', a.last_batch)}
local was_known = R('EXISTS', 'gq:node:' .. a.worker)
R('HSET', 'gq:meta', 'redis_run', redis_run, 'last_beat', now)
R('HSET', 'gq:node:' .. a.worker, 'advert', a.advert, 'seen', now)
R('ZADD', 'gq:beats', a.leaving and now or now + a.offline_after_s, a.worker)
R('ZADD', 'gq:dispatchers', a.leaving and now or now + a.offline_after_s, a.worker)
R('ZREMRANGEBYSCORE', 'gq:dispatchers', '-inf', now)
behind = R('EXISTS', 'gq:backlog') == 1 -- whoever began it may have died
local running, updated = {}, {}
for _, id in ipairs(R('SMEMBERS', 'gq:running:' .. a.worker)) do
  running[#running + 1] = {id, unpack(R('HMGET', 'rq:job:' .. id, 'run', 'cancel', 'stop_run', 'stop', 'stop_detail'))}
  local revisions = R('HMGET', 'rq:job:' .. id, 'revision', 'heard')
  if revisions[1] ~= revisions[2] then updated[#updated + 1] = id end
end
for id, rank in pairs(read_hash('gq:ranks:' .. a.worker)) do
  local job = read_job(id)
  local key = job.run and rank_key(job.run, rank) or false
  local stop = job.failing and 'peer' or job.stop_run == job.run and job.stop or false
  running[#running + 1] = {id, key, job.cancel or false, stop and key, stop, job.failing or job.stop_detail or false}
  if job.revision ~= job.heard and job.revision ~= job['heard:' .. rank] then updated[#updated + 1] = id end
end
local call = gathering_of(a.worker, redis_run)
call = call and {rank_key(call.run, call.rank), call.queue, call.rank, call.plan, call['ready:' .. call.rank] and 1 or 0}
-- The first release's `forget` drops a worker and leaves its ranks. But a Redis restored from an old copy has yet to
-- hear from some workers, whose ranks are alive.
local forgotten = R('ZDIFF', 2, 'gq:ranked', 'gq:beats')
if #forgotten > 0 and redis_uptime_s() < a.offline_after_s then
  forgotten = {}
end
return {redis_run, tostring(now), running, R('EXISTS', 'gq:lanes'), R('HGETALL', 'gq:notices'), updated,
        call or {}, forgotten, last_ids, was_known}
