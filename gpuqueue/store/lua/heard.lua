-- A worker's answer to the update of a running job: the revision that it has read, and why it could not follow it.
-- The job has followed an update once all the ranks that still run have.
allow_when_full()
local job, revision = read_job(args.id), tostring(args.revision)
local rank = rank_of(job, args.run)
if not rank then return false end
if not args.problem then
  write_job(job, {['heard:' .. rank] = revision})
  if job.heard == revision then return true end -- another rank has answered with a problem
  for other = 0, #placements_of(job) - 1 do
    if job['heard:' .. other] ~= revision and not has_rank_ended(job, other) then return true end
  end
end
write_job(job, {heard = revision, unheeded = args.problem or false})
return true
