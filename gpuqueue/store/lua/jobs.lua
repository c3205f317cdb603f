-- Those of the jobs in args.ids that exist.
local records = {}
for _, id in ipairs(args.ids) do
  local job = read_job(id)
  job.submitted = job.batch and call('HGET', 'gq:batch:' .. job.batch, 'submitted')
  if job.submitted then records[#records + 1] = as_record(job) end
end
return {records = records}
