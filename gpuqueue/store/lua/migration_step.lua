-- Write one step of a migration, and note which is next. Does nothing if another process has taken this step already.
allow_when_full()
if migration ~= args.step then return false end
for _, command in ipairs(args.commands) do call(unpack(command)) end
if args.next_step then call('SET', 'gq:migration', args.next_step) else call('DEL', 'gq:migration') end
return true
