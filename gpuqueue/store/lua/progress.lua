-- Note what a running job has been seen to use. Its rank 0 speaks for it.
allow_when_full()
local job = read_job(args.id)
if rank_of(job, args.run) ~= 0 then return false end
write_job(job, {
  mem = args.mem or false, source = args.source or false, peak = args.peak or false, reason = args.note or false,
  so_far = args.so_far})
call('HSET', 'gq:samples:' .. job.id, job.attempt, args.samples)
return true
