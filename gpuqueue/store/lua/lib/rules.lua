-- What may keep a job from starting although there is room: its batch's cap, the longest time limit, drains, and
-- room that is kept for another job.

-- The value of `--max-running` in a queue's description, or nil. Features are JSON inside one of its strings.
local function max_running_of(doc)
  return tonumber(string.match(doc, '\\"max%-running\\",\\"value\\":(%d+)') or '')
end

-- The time limit of a job that asks for none, or nil.
local function default_time_limit(limits)
  local seconds = math.min(tonumber(limits.time_limit) or math.huge, tonumber(limits.max_time) or math.huge)
  return seconds < math.huge and seconds or nil
end

-- The time limit that the job would run under, or nil. In JSON's strings a quote is escaped, so none can match.
local function time_limit_of(id, limits)
  local public = string.match(R('GET', 'gq:spec:' .. id) or '', '[^\n]*')
  return tonumber(string.match(public, ',"time_limit_s":([%d.e+-]+)') or '') or default_time_limit(limits)
end

-- Whether a drain of this node, or of one of these GPUs of it, keeps the job from starting.
local function is_drained_for(id, limits, node, devices)
  if R('SISMEMBER', 'gq:drained', node) == 1 then return true end
  local names = {node}
  for _, index in ipairs(devices) do names[#names + 1] = node .. ':' .. index end
  for i, text in ipairs(R('HMGET', 'gq:drains', unpack(names))) do
    local at = text and tonumber(string.match(text, '[{,]"at":([%d.e+]+)') or '')
    if at and now + (time_limit_of(id, limits) or math.huge) > at then return true end
    if text and not at and i > 1 then return true end
  end
  return false
end

-- Whether room is kept for this queue's first job; see preempt.lua.
local function has_kept_room(queue)
  return queue.kept_since == queue.since and tonumber(queue.kept_until or 0) > now
end
