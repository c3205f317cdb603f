-- A gathering: the nodes of a job across nodes each reserve room for it, and the last to do so starts it.

-- The gathering that a worker has been called to, with that worker's rank and key. One from before Redis restarted may
-- have started its job already.
local function gathering_of(worker, redis_run)
  local queue = call('GET', 'gq:called:' .. worker)
  local gathering = queue and read_hash('gq:gathering:' .. queue)
  if not gathering or gathering.redis_run ~= redis_run or not gathering['rank:' .. worker] then return nil end
  gathering.queue, gathering.rank = queue, gathering['rank:' .. worker]
  gathering.key = rank_key(gathering.run, gathering.rank)
  return gathering
end

local function end_gathering(gathering)
  call('DEL', 'gq:gathering:' .. gathering.queue)
  for _, placement in ipairs(cjson.decode(gathering.plan)) do tell(placement.worker, 'sync') end
end

-- Record where a worker has reserved for its rank. Returns the placements of all ranks once each has one.
local function report_ready(gathering, placement)
  local field = 'ready:' .. gathering.rank
  gathering[field] = placement
  call('HSET', 'gq:gathering:' .. gathering.queue, field, placement)
  local placements = {}
  for number in ipairs(cjson.decode(gathering.plan)) do
    placements[number] = gathering['ready:' .. (number - 1)]
    if not placements[number] then return nil end
  end
  return placements
end
