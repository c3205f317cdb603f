-- Return the jobs with these ids as one JSON text: it is far quicker to read than nested replies.
local jobs = {}
for _, id in ipairs(a.ids) do
  local job = read_job(id)
  job.submitted = job.batch and R('HGET', 'gq:batch:' .. job.batch, 'submitted')
  if job.submitted then
    job.spec, job.data = string.match(R('GET', 'gq:spec:' .. id), '[^\n]*'), nil
    if ENDED[job.state] and job.started then
      job.so_far = string.gsub(R('LINDEX', 'gq:attempts:' .. id, -1) or '', ',"samples":%b[]', '')
    end
    jobs[#jobs + 1] = cjson.encode(job)
  end
end
return '[' .. table.concat(jobs, ',') .. ']'
