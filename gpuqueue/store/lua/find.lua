-- The jobs in any of a.states that pass the filters, as id, state, id, state and so on. It looks at a bounded stretch
-- of ids, in all states at one instant, so a job that changes state is not missed. It says where it stopped.
local newest = a.order == 'newest'
local function is_before(one, other)
  if newest then return one > other end
  return one < other
end
local ids, states, stop = {}, {}, nil
if a.order == 'lately_ended' then
  local wanted = {}
  for _, state in ipairs(a.states) do wanted[state] = true end
  for _, text in ipairs(R('ZREVRANGE', 'gq:lately_ended', 0, -1)) do
    local id = tonumber(text)
    states[id] = a.first <= id and id <= a.last and R('HGET', 'rq:job:' .. text, 'state')
    if wanted[states[id]] then ids[#ids + 1] = id end
    if #ids == a.step then break end
  end
else
  for _, state in ipairs(a.states) do
    local key = 'gq:state:' .. state
    local found = newest and R('ZREVRANGEBYSCORE', key, a.last, stop or a.first, 'LIMIT', 0, a.step)
      or R('ZRANGEBYSCORE', key, a.first, stop or a.last, 'LIMIT', 0, a.step)
    for _, text in ipairs(found) do
      ids[#ids + 1] = tonumber(text)
      states[ids[#ids]] = state
    end
    if #found == a.step then stop = ids[#ids] end
  end
  table.sort(ids, is_before)
end
local function ran_on(id, node)
  return string.find(R('HGET', 'rq:job:' .. id, 'placements') or '', '{"node":"' .. node .. '"', 1, true)
end
local found = {}
for _, number in ipairs(ids) do
  if stop and is_before(stop, number) then break end
  local id = string.format('%d', number)
  if (not a.user or R('HGET', 'rq:job:' .. id, 'user') == a.user)
    and (not a.node or ran_on(id, a.node))
    and (not a.failure or R('HGET', 'rq:job:' .. id, 'failure') == a.failure)
    and (not a.since or tonumber(R('HGET', 'rq:job:' .. id, 'finished') or now) >= a.since) then
    found[#found + 1] = id
    found[#found + 1] = states[number]
  end
end
return {table.concat(found, ' '), stop or 0}
