-- What a worker needs to launch its rank of a job that another worker's claim has started.
local job = read_job(args.id)
if not rank_of(job, args.run) then return {outcome = 'gone'} end
return launch_reply(job, default_time_limit(read_hash('gq:limits')))
