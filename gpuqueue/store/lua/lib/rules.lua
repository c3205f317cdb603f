-- What may keep a job from starting although there is room: time limits, drains, users' limits, and room that is kept
-- for another job.

-- The time limit of a job that asks for none, or nil.
local function default_time_limit(limits)
  local seconds = math.min(tonumber(limits.time_limit) or math.huge, tonumber(limits.max_time) or math.huge)
  return seconds < math.huge and seconds or nil
end

-- The time limit that the job would run under, or nil.
local function time_limit_of(job, limits)
  return tonumber(job.time_limit) or default_time_limit(limits)
end

-- Whether the job would still run when this node, or one of its GPUs there, is drained.
local function runs_into_drain(job, limits, placement)
  local names = {placement.node}
  for _, index in ipairs(placement.devices or {}) do names[#names + 1] = placement.node .. ':' .. index end
  for _, text in ipairs(call('HMGET', 'gq:drains', unpack(names))) do
    if text then
      local is_readable, order = pcall(cjson.decode, text)
      local drained_at = is_readable and order.at or 0
      if now + (time_limit_of(job, limits) or math.huge) > drained_at then return true end
    end
  end
  return false
end

-- Whether these placements would put the user's jobs on more GPUs than they may have.
local function exceeds_gpu_limit(user, limits, placements)
  local max_gpus = tonumber(limits['max_gpus:' .. user] or limits.max_gpus)
  if not max_gpus or not placements[1].uuids then return false end
  local gpus = call('HLEN', 'gq:share:' .. user)
  for _, placement in ipairs(placements) do
    for _, uuid in ipairs(placement.uuids) do gpus = gpus + 1 - call('HEXISTS', 'gq:share:' .. user, uuid) end
  end
  return gpus > max_gpus
end

-- The most that the user's jobs may reserve, by the resource's key.
local function resource_limits(user, limits)
  local most = {}
  for _, key in ipairs(RESOURCES) do most[key] = tonumber(limits['max_' .. key .. ':' .. user] or limits['max_' .. key]) end
  return most
end

-- What the user's running jobs have reserved, by the resource's key.
local function reserved_by(user)
  local sums = read_hash('gq:reserved:' .. user)
  for key, amount in pairs(sums) do sums[key] = tonumber(amount) end
  return sums
end

-- Whether these placements would have the user's jobs reserve more of some resource than they may.
local function exceeds_resource_limit(user, limits, placements)
  for key, most in pairs(resource_limits(user, limits)) do
    local wanted = 0
    for _, placement in ipairs(placements) do wanted = wanted + ((placement.resources or {})[key] or 0) end
    if wanted > 0 and (reserved_by(user)[key] or 0) + wanted > most then return true end
  end
  return false
end

-- The keys that exist while a queue pauses between two starts: one for its batch, and one for its directory.
local function stagger_keys(queue)
  return 'gq:stagger:' .. queue.batch, 'gq:stagger:' .. (queue.stagger or queue.batch)
end

-- Whether room is kept for this queue's first job; see preempt.lua.
local function has_kept_room(queue)
  return queue.kept_since == queue.since and tonumber(queue.kept_until or 0) > now
end
