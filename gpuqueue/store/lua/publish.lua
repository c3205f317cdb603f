-- Make a staged batch visible, all at once.
local key = 'gq:batch:' .. a.batch
local batch = read_hash(key)
if batch.token ~= a.token then return 0 end
if batch.submitted then
  behind = R('EXISTS', 'gq:backlog') == 1
  return 1
end
-- A change of key reseals only the batches that it can see.
local is_readable, known = pcall(cjson.decode, R('HGET', 'gq:keys', batch.user))
if is_readable and type(known) == 'table' and known.fingerprint ~= batch.key then return 'key replaced' end
R('ZREM', 'gq:batches:hidden', a.batch)
R('ZADD', 'gq:batches:open', a.batch, a.batch)
R('HSET', 'gq:latest', batch.user, a.batch)
if not batch.pool then R('SADD', 'gq:unwaited:' .. batch.user, a.batch) end
R('HSET', key, 'submitted', now, 'queued', batch.last - batch.first + 1)
local entries = {}
for id = tonumber(batch.first), tonumber(batch.last) do
  local text = string.format('%d', id)
  entries[#entries + 1] = text
  entries[#entries + 1] = text
end
call_with('ZADD', 'gq:state:queued', entries)
-- Waiters were staged as blocked. That is wrong for those behind jobs of earlier batches that have ended.
local settled = {}
for _, number in ipairs(a.outside_gates) do
  local gate = 'gq:gate:' .. a.batch .. '.' .. number
  if R('HGET', gate, 'open') == '0' or R('EXISTS', gate .. ':bad') == 1 then settled[#settled + 1] = number end
end
add_to_backlog(a.batch, settled)
add_to_backlog(a.batch, {'queues'})
work_off_backlog()
return 1
