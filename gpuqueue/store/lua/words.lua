-- What a search reads of the jobs in args.ids: each one's spec, its other words, and what it waits in.
local rows = {}
for _, id in ipairs(args.ids) do
  local user, state, reason, queue, status, gates = unpack(
    call('HMGET', job_key(id), 'user', 'state', 'reason', 'origin', 'status', 'needs'))
  if user then
    local said = state == 'held' and state or state ~= 'queued' and reason or ''
    local waits_in = (queue or '') .. ' ' .. (status == 'deferred' and gates or '')
    rows[#rows + 1] = {id = id, spec = public_spec(id), other_words = user .. ' ' .. said, waits_in = waits_in}
  end
end
return {rows = rows}
