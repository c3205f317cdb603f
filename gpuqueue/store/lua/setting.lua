-- One write that may let waiting jobs start: a limit, a drain, or forgotten estimates.
wake_a_worker = true
return R(unpack(a.command))
