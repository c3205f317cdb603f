-- Jobs across nodes. Each of their nodes runs one rank, and docs/storage.md says how they gather and end.
-- Rank 0 has the attempt's key, and each other rank has that key with its number added.
local function rank_key(run, rank)
  return tonumber(rank) == 0 and run or run .. '-' .. rank
end

-- The rank that this key has in the job's running attempt, or nil. A job on one node has only rank 0.
local function rank_of(job, key)
  if job.state ~= 'running' then return nil end
  if job.run == key then return 0 end
  local run, rank = string.match(key, '^(.*)-(%d+)$')
  return job.ranks and run == job.run and tonumber(rank) or nil
end

local function tell_workers_of(job)
  for _, placement in ipairs(cjson.decode(job.placements)) do tell(placement.worker, 'sync') end
end

-- Ranks stay out of gq:running, or the first release's `forget` would queue a job again while its other ranks run.
local function list_rank(job, worker, rank)
  local key = 'gq:ranks:' .. worker
  if rank then R('HSET', key, job.id, rank) else R('HDEL', key, job.id) end
  R(R('EXISTS', key) == 1 and 'SADD' or 'SREM', 'gq:ranked', worker)
end

-- The gathering that a worker has been called to. One from before Redis restarted may have started its job already.
local function gathering_of(worker, redis_run)
  local queue = R('GET', 'gq:called:' .. worker)
  local gathering = queue and read_hash('gq:gathering:' .. queue)
  if not gathering or gathering.redis_run ~= redis_run or not gathering['rank:' .. worker] then return nil end
  gathering.queue, gathering.rank = queue, gathering['rank:' .. worker]
  return gathering
end

local function end_gathering(gathering)
  R('DEL', 'gq:gathering:' .. gathering.queue)
  for _, placement in ipairs(cjson.decode(gathering.plan)) do tell(placement.worker, 'sync') end
end

-- Record that this worker has reserved for its rank. When the last one has, `a` becomes the claim of the whole job, and
-- the gathering is returned. Until then, the second value is a word for the worker.
local function report_ready()
  local gathering = gathering_of(a.worker, a.redis_run)
  if not gathering or rank_key(gathering.run, gathering.rank) ~= a.run then return nil, 'gone' end
  local field = 'ready:' .. gathering.rank
  gathering[field] = string.sub(a.placements, 2, -2)
  R('HSET', 'gq:gathering:' .. gathering.queue, field, gathering[field])
  local ready = {}
  for rank = 1, #cjson.decode(gathering.plan) do
    ready[rank] = gathering['ready:' .. (rank - 1)]
    if not ready[rank] then return nil, 'gathering' end
  end
  a.run, a.ranks, a.placements, a.uuids = gathering.run, #ready, '[' .. table.concat(ready, ',') .. ']', {}
  local placements = cjson.decode(a.placements)
  a.worker, a.node = placements[1].worker, placements[1].node
  for _, placement in ipairs(placements) do
    for _, uuid in ipairs(placement.uuids or {}) do table.insert(a.uuids, uuid) end
  end
  return gathering
end

local function precedes(one, other)
  if one[1] ~= other[1] then return one[1] < other[1] end
  return one[2] < other[2]
end

-- Record the end of one rank, and have the others stopped unless it succeeded. Returns true when it was the last: `a`
-- is then the report that decides the attempt, with the GPU time of all.
local function end_rank(job, rank)
  local key = 'gq:ended_ranks:' .. job.id
  R('HSET', key, rank, ARGV[1], 'tail:' .. rank, ARGV[2])
  list_rank(job, cjson.decode(job.placements)[rank + 1].worker, nil)
  if a.state ~= 'succeeded' and not job.failing then
    write_job(job, {failing = a.reason or ('rank ' .. rank .. ' has ended')})
    tell_workers_of(job)
  end
  if R('HLEN', key) < 2 * job.ranks then return false end
  local deciding, remark, usage = nil, nil, {}
  for number = 0, job.ranks - 1 do
    local report = cjson.decode(R('HGET', key, number))
    for _, day in ipairs(report.usage) do table.insert(usage, day) end
    remark = remark or report.reason
    if not deciding or precedes(report.precedence, deciding.precedence) then deciding = report end
  end
  a = deciding
  if a.state == 'succeeded' then a.reason = remark end
  a.usage, a.tail = usage, R('HGET', key, 'tail:' .. a.tail_of)
  return true
end
