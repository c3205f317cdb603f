-- A worker's answer to the update of a running job: the revision that it has read, and why it could not follow it.
even_when_full()
local job = read_job(a.id)
local rank = rank_of(job, a.run)
if not rank then return 0 end
if job.ranks and not a.problem then -- the job has followed it only once all the ranks that still run have
  write_job(job, {['heard:' .. rank] = tostring(a.revision)})
  for other = 0, job.ranks - 1 do
    local has_ended = R('HEXISTS', 'gq:ended_ranks:' .. job.id, other) == 1
    if not has_ended and job['heard:' .. other] ~= tostring(a.revision) then return 1 end
  end
  if job.heard == tostring(a.revision) then return 1 end
end
write_job(job, {heard = a.revision, unheeded = a.problem or false})
return 1
