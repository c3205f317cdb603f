-- A worker's heartbeat. It leaves its advert, and learns what Redis thinks it runs.
allow_when_full()
call('SET', 'gq:format', FORMAT, 'NX')
local redis_run, meta = redis_run_id(), read_hash('gq:meta')
if meta.redis_run ~= redis_run then
  -- Redis has restarted and may have lost the last claims. Nothing starts until the workers have reported theirs.
  for _, worker in ipairs(call('ZRANGEBYSCORE', 'gq:beats', '(' .. (meta.last_beat or 0), '+inf')) do
    call('SADD', 'gq:awaited', worker)
  end
  call('PEXPIRE', 'gq:awaited', math.ceil(args.offline_after_s * 1000))
end
if args.reported_to == redis_run and call('SREM', 'gq:awaited', args.worker) == 1 then wake_a_worker = true end

-- A Redis that was restored from a backup, or that has lost its data, must not give out the same ids again.
local function raise_counter(key, seen)
  local last = tonumber(call('GET', key) or 0)
  if seen > last then call('SET', key, string.format('%d', seen)) end
  return math.max(seen, last)
end

local reply = {
  redis_run = redis_run,
  now = now,
  last_ids = {raise_counter('gq:last_job', args.last_job), raise_counter('gq:last_batch', args.last_batch)},
  was_known = call('EXISTS', 'gq:node:' .. args.worker) == 1,
  jobs_wait = call('EXISTS', 'gq:lanes') == 1,
  notices = due_notices(),
  running = {},
  stops = {},
  updated = {},
  undoing = {},
}
call('HSET', 'gq:meta', 'redis_run', redis_run, 'last_beat', now)
call('HSET', 'gq:node:' .. args.worker, 'advert', args.advert, 'seen', now)
call('ZADD', 'gq:beats', args.leaving and now or now + args.offline_after_s, args.worker)
has_backlog = call('EXISTS', 'gq:backlog') == 1 -- whoever began it may have died

for id, rank in pairs(read_hash('gq:running:' .. args.worker)) do
  local run, stop, stop_detail, revision, heard, heard_here = unpack(
    call('HMGET', job_key(id), 'run', 'stop', 'stop_detail', 'revision', 'heard', 'heard:' .. rank))
  if run then -- a job that another program has deleted has none
    local key = rank_key(run, rank)
    reply.running[key] = id
    reply.stops[key] = stop and {reason = stop, detail = stop_detail}
    if revision ~= heard and revision ~= heard_here then table.insert(reply.updated, id) end
  end
end

for group, worker in pairs(read_hash('gq:undoing')) do
  local is_up = tonumber(call('ZSCORE', 'gq:beats', worker) or 0) > now
  if worker == args.worker or not is_up then reply.undoing[group] = worker end
end

local gathering = gathering_of(args.worker, redis_run)
reply.call = gathering and {
  key = gathering.key,
  queue_name = gathering.queue,
  rank = gathering.rank,
  plan = cjson.decode(gathering.plan),
  answered = gathering['ready:' .. gathering.rank] ~= nil,
}
return reply
