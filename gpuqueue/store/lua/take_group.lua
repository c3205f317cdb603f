-- Have a worker answer for a group's undo, if no worker that is up does. With `gives_up`, leave it to another.
allow_when_full()
local owner = call('HGET', 'gq:undoing', args.group)
if not owner then return false end
if owner ~= args.worker and tonumber(call('ZSCORE', 'gq:beats', owner) or 0) > now then return false end
if call('EXISTS', group_key(args.group)) == 0 then -- its jobs have been deleted
  call('HDEL', 'gq:undoing', args.group)
  return false
end
call('HSET', 'gq:undoing', args.group, args.gives_up and '' or args.worker)
return true
