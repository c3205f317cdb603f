-- Note what a running job has been seen to use.
even_when_full()
local job = read_job(a.id)
if job.state ~= 'running' or job.run ~= a.run then return 0 end
write_job(job, {mem = a.mem or false, source = a.source or false, peak = a.peak or false, reason = a.note or false})
write_job(job, {so_far = a.so_far})
R('SET', 'gq:samples:' .. job.id, a.samples)
return 1
