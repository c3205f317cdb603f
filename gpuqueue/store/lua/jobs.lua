-- Those of the jobs in args.ids that exist.
local records = {}
for _, id in ipairs(args.ids) do
  local job = read_job(id)
  job.submitted = job.batch and call('HGET', 'gq:batch:' .. job.batch, 'submitted')
  job.begin_at = job.state == 'queued' and call('HGET', 'gq:queue:' .. job.origin, 'begin_at')
  if job.submitted then records[#records + 1] = as_record(job) end
end
return {records = records}
