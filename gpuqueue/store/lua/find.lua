-- Ids of jobs in one state that pass the filters. It looks at a bounded number, and says where it stopped.
local key = 'gq:state:' .. a.state
local ids = a.newest and R('ZREVRANGEBYSCORE', key, a.last, a.first, 'LIMIT', 0, a.step)
  or R('ZRANGEBYSCORE', key, a.first, a.last, 'LIMIT', 0, a.step)
local function has_text(id)
  local spec = cjson.decode((string.gsub(string.match(R('GET', 'gq:spec:' .. id), '[^\n]*'), '\\ud', 'ud')))
  return id == a.text or string.find(string.lower(spec.command .. ' ' .. (spec.name or '')), a.text, 1, true)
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
