-- Change the options of a whole batch. A field in args.fields that is false is removed. With args.context, nothing
-- changes unless the batch still has args.old_context; returns whether it had.
allow_when_full()
if not is_published(args.batch) then return true end
local key = 'gq:batch:' .. args.batch
if args.context then
  if call('GET', key .. ':context') ~= args.old_context then return false end
  call('SET', key .. ':context', args.context)
  -- What went wrong at the old address does not hold up the new one.
  call('HDEL', key, 'notify_error')
  if call('HEXISTS', notices_key(args.batch), 'sender') == 0 then
    call('HDEL', notices_key(args.batch), 'busy_until', 'tries')
  end
end
for name, value in pairs(args.fields) do
  if value then call('HSET', key, name, value) else call('HDEL', key, name) end
end
if args.fields.fail_fast == false then end_halt(args.batch) end
return true
