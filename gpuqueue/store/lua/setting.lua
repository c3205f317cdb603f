-- One change that may let waiting jobs start: a drain, or forgotten estimates.
even_when_full()
wake_a_worker = true
for _, command in ipairs(a.commands) do R(unpack(command)) end
return 1
