-- One change that may let waiting jobs start: to a limit, a drain, a key, or estimates.
allow_when_full()
wake_a_worker = true
for _, command in ipairs(args.commands) do call(unpack(command)) end
return true
