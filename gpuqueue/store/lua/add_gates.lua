-- Have each row's job wait for the jobs in its `members`, in this and any later attempt. They need not succeed.
allow_when_full()
for _, row in ipairs(args.rows) do
  local job = read_job(row.id)
  local has_it = false
  for gate in string.gmatch(job.needs or '', '%S+') do
    has_it = has_it or call('HGET', 'gq:gate:' .. gate, 'members') == row.spans
  end
  if is_published(job.batch) and not has_it then
    local gate = job.batch .. '.' .. (call('HINCRBY', 'gq:batch:' .. job.batch, 'gates', 1) - 1)
    local open = 0
    for _, id in ipairs(row.members) do
      local member = read_job(id)
      if member.state then
        call('SADD', 'gq:feeds:' .. id, gate)
        open = open + (member.closed and 0 or 1)
        if member.bad then call('ZADD', 'gq:gate:' .. gate .. ':bad', id, id) end
      end
    end
    call('HSET', 'gq:gate:' .. gate, 'open', open, 'strict', 0, 'members', row.spans, 'reason', args.reason)
    call('RPUSH', 'gq:gate:' .. gate .. ':waiters', job.id)
    write_job(job, {needs = job.needs and job.needs .. ' ' .. gate or gate})
    review(job.id)
  end
end
work_off_backlog()
return true
