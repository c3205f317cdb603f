-- Ids of jobs in one state that pass the filters. It looks at a bounded number, and says where it stopped.
local key = 'gq:state:' .. a.state
local ids = a.newest and R('ZREVRANGEBYSCORE', key, a.last, a.first, 'LIMIT', 0, a.step)
  or R('ZRANGEBYSCORE', key, a.first, a.last, 'LIMIT', 0, a.step)
local function has_text(id)
  local line = string.match(R('GET', 'gq:spec:' .. id), '[^\n]*')
  local readable, spec = pcall(cjson.decode, line) -- not where the command has bytes that are no UTF-8
  local text = readable and spec.command .. ' ' .. (spec.name or '') or line
  return id == a.text or string.find(string.lower(text), string.lower(a.text), 1, true)
end
local found = {}
for _, id in ipairs(ids) do
  if (not a.user or R('HGET', 'rq:job:' .. id, 'user') == a.user)
    and (not a.node or R('HGET', 'rq:job:' .. id, 'node') == a.node)
    and (not a.text or has_text(id)) then
    found[#found + 1] = id
  end
end
return {found, #ids == a.step and ids[#ids] or ''}
