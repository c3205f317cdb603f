-- What a worker needs to launch its rank of a job that has started, in the form of a claim's reply.
local job = read_job(a.id)
if not rank_of(job, a.run) then return 'gone' end
local limit_s = default_time_limit(read_hash('gq:limits'))
return {job.id, R('HGETALL', 'rq:job:' .. job.id), R('GET', 'gq:spec:' .. job.id), tostring(limit_s or '')}
