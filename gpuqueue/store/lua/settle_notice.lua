-- A worker's report on the message that it took. With args.again_in_s it is tried again then, and otherwise counts as
-- told. Returns false if the batch has been deleted meanwhile, or the report has been made.
allow_when_full()
local key, batch_key = notices_key(args.batch), 'gq:batch:' .. args.batch
if not is_published(args.batch) or call('HGET', key, 'sender') ~= args.sender then return false end
if args.error then call('HSET', batch_key, 'notify_error', args.error) else call('HDEL', batch_key, 'notify_error') end
call('HDEL', key, 'sender', 'busy_until', 'tries')
if args.again_in_s then
  call('HSET', key, 'busy_until', now + args.again_in_s, 'tries', args.tries)
  return true
end
call('HSET', key, 'told_at', now)
for event, count in pairs(args.covers) do call('HINCRBY', key, event, -count) end
if args.event == 'start' or args.event == 'failure' then call('HSET', key, args.event .. ':told', 1) end
if args.ended_at then call('HSET', key, 'end:told', args.ended_at) end
return true
