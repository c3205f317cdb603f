-- What a search reads of the jobs in a.ids, as one JSON text: each one's id, spec, other words, and what it waits in.
local rows = {}
for _, id in ipairs(a.ids) do
  local user, state, reason, queue, status, gates = unpack(
    R('HMGET', 'rq:job:' .. id, 'user', 'state', 'reason', 'origin', 'status', 'needs'))
  if user then
    local said = state == 'held' and state or state ~= 'queued' and reason or ''
    local waits_in = (queue or '') .. ' ' .. (status == 'deferred' and gates or '')
    local spec = string.match(R('GET', 'gq:spec:' .. id) or '', '[^\n]*')
    rows[#rows + 1] = cjson.encode({id, spec, user .. ' ' .. said, waits_in})
  end
end
return '[' .. table.concat(rows, ',') .. ']'
