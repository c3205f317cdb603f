-- The jobs in any of args.states that pass the filters. It looks at a bounded stretch of ids, in all states at one
-- instant, so a job that changes state is not missed. It says where it stopped, unless it has reached the end.
local newest_first = args.order == 'newest'
local function is_before(one, other)
  if newest_first then return one > other end
  return one < other
end

local ids, state_of, stopped_at = {}, {}, nil
if args.order == 'lately_ended' then
  local wanted = {}
  for _, state in ipairs(args.states) do wanted[state] = true end
  for _, text in ipairs(call('ZREVRANGE', 'gq:lately_ended', 0, -1)) do
    local id = tonumber(text)
    state_of[id] = args.first <= id and id <= args.last and call('HGET', job_key(text), 'state')
    if wanted[state_of[id]] then ids[#ids + 1] = id end
    if #ids == args.step then break end
  end
else
  for _, state in ipairs(args.states) do
    local key = 'gq:state:' .. state
    local found = newest_first and call('ZREVRANGEBYSCORE', key, args.last, stopped_at or args.first, 'LIMIT', 0, args.step)
      or call('ZRANGEBYSCORE', key, args.first, stopped_at or args.last, 'LIMIT', 0, args.step)
    for _, text in ipairs(found) do
      ids[#ids + 1] = tonumber(text)
      state_of[ids[#ids]] = state
    end
    if #found == args.step then stopped_at = ids[#ids] end
  end
  table.sort(ids, is_before)
end

local function ran_on(key, node)
  for _, placement in ipairs(placements_of({placements = call('HGET', key, 'placements')})) do
    if placement.node == node then return true end
  end
  return false
end

local function passes_filters(key)
  return (not args.user or call('HGET', key, 'user') == args.user)
    and (not args.node or ran_on(key, args.node))
    and (not args.failure or call('HGET', key, 'failure') == args.failure)
    and (not args.since or tonumber(call('HGET', key, 'finished') or now) >= args.since)
end

local jobs = {}
for _, id in ipairs(ids) do
  if stopped_at and is_before(stopped_at, id) then break end
  if passes_filters(job_key(string.format('%d', id))) then jobs[#jobs + 1] = {id, state_of[id]} end
end
return {jobs = jobs, stopped_at = stopped_at}
