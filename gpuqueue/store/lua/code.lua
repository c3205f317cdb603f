-- Note the code that an attempt started with. A short attempt may have ended by now.
allow_when_full()
if call('HGET', job_key(args.id), 'token') ~= args.token then return false end
call('HSET', job_key(args.id), 'code:' .. args.attempt, args.code)
return true
