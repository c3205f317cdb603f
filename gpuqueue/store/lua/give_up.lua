-- Fail the jobs of a queue that can never start.
for _, id in ipairs(R('LRANGE', 'rq:queue:' .. a.queue, 0, -1)) do
  move(read_job(id), 'failed', {failure = 'launch', reason = a.reason})
  ripple(id)
end
return 1
