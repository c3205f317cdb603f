-- A worker's heartbeat. It leaves its advert, and learns what Redis thinks it runs.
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
R('HSET', 'gq:meta', 'redis_run', redis_run, 'last_beat', now)
R('HSET', 'gq:node:' .. a.worker, 'advert', a.advert, 'seen', now)
R('ZADD', 'gq:beats', a.leaving and now or now + a.offline_after_s, a.worker)
local running = {}
for _, id in ipairs(R('SMEMBERS', 'gq:running:' .. a.worker)) do
  running[#running + 1] = {id, unpack(R('HMGET', 'rq:job:' .. id, 'run', 'cancel'))}
end
return {redis_run, tostring(now), running, R('EXISTS', 'gq:lanes'), R('HGETALL', 'gq:notices')}
