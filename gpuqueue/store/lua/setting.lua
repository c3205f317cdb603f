-- One change that may let waiting jobs start: limits, a drain, or forgotten estimates.
wake_a_worker = true
for _, command in ipairs(a.commands) do R(unpack(command)) end
return 1
