-- Give the remark in args.reason to jobs whose inputs are about to be made again. One that runs gets it at its end.
allow_when_full()
for _, id in ipairs(args.ids) do
  local job = read_job(id)
  if job.state == 'succeeded' and is_published(job.batch) then
    write_job(job, {reason = args.reason})
    call('ZADD', 'gq:remarks', id, id)
  elseif job.state == 'running' then
    write_job(job, {remark = args.reason})
  end
end
return true
