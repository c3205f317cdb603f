-- What may yet change a batch's files: its running jobs, and the first few of those that are ready to start.
local first, last, queued, held = unpack(call('HMGET', 'gq:batch:' .. args.batch, 'first', 'last', 'queued', 'held'))
local reply = {ready = {}, waiting = tonumber(queued or 0) + tonumber(held or 0)}
reply.running = call('ZRANGEBYSCORE', 'gq:state:running', first or 0, last or 0)
for _, id in ipairs(call('ZRANGEBYSCORE', 'gq:state:queued', first or 0, last or 0, 'LIMIT', 0, 100)) do
  if call('HGET', job_key(id), 'status') == 'queued' then table.insert(reply.ready, id) end
  if #reply.ready == 3 then break end
end
return reply
