-- A worker has an attempt that Redis does not list as its own. Either the claim was lost, or the attempt is out of date.
allow_when_full()
local job, attempt = read_job(args.id), args.attempt
if job.token ~= args.token or not is_published(job.batch) then return 'foreign' end
local rank = rank_of(job, rank_key(attempt.run, args.rank))
if rank then return has_rank_ended(job, rank) and 'superseded' or 'adopted' end
-- A job that ended before this attempt began was retried, and that was lost too.
local ended_since = has_ended(job) and tonumber(job.finished) >= attempt.started
if tonumber(job.attempt) >= attempt.number or ended_since then return 'superseded' end
if job.state == 'running' then end_attempt(job) end
if job.stop ~= 'cancel' then write_job(job, {stop = false, stop_detail = false}) end -- it was for the earlier attempt
if job.undo then leave_group(job) end -- it has been undone, and that was lost too
start_attempt(job, attempt)
tell_workers_of(job)
update_dependents(job.id)
return 'adopted'
