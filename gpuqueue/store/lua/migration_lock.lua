-- Begin a migration: raise the format, so that every script of an older version refuses to run. Unless args.by_force,
-- this is not done while older workers are up, and their adverts are returned instead.
allow_when_full()
if tonumber(call('GET', 'gq:format') or 0) == FORMAT then return {} end
local up = call('ZRANGEBYSCORE', 'gq:beats', '(' .. now, '+inf')
if #up > 0 and not args.by_force then
  for i, worker in ipairs(up) do up[i] = call('HGET', 'gq:node:' .. worker, 'advert') end
  return {adverts = up}
end
for _, worker in ipairs(up) do call('ZADD', 'gq:beats', now, worker) end -- each ends at its next heartbeat
call('MSET', 'gq:format', FORMAT, 'gq:migration', args.first_step)
return {}
