-- Put a stand-in in the place of each job of one batch that another program has deleted. One that had not ended fails,
-- so that its batch can end. Its token is not the batch's, so a worker lets an attempt that still runs go on to its end.
allow_when_full()
if not is_published(args.batch) then return false end
local user, queue, some_ran = call('HGET', 'gq:batch:' .. args.batch, 'user'), define_queue(args.queue), false
for _, id in ipairs(args.ids) do
  local job, state = read_job(id), indexed_state(id)
  if state and not job.state then
    local ended = STATES[state].ended
    write_job(job, {
      batch = args.batch, user = user, token = 'deleted', attempt = 0, state = state, status = 'deferred', origin = queue,
      closed = ended and '1', bad = ended and state ~= 'succeeded' and '1'})
    move(job, ended and state or 'failed', {origin = queue, reason = args.reason, failure = not ended and 'launch'})
    call('DEL', 'gq:samples:' .. id)
    update_dependents(id)
    if state == 'running' then
      some_ran = true
      for _, worker in ipairs(call('ZRANGE', 'gq:beats', 0, -1)) do call('HDEL', 'gq:running:' .. worker, id) end
    end
  end
end
if some_ran then -- what it had is lost, so its user's share is counted anew
  call('DEL', 'gq:share:' .. user, 'gq:reserved:' .. user)
  for _, id in ipairs(call('ZRANGE', 'gq:state:running', 0, -1)) do
    local job = read_job(id)
    if job.user == user then count_share(job, 1) end
  end
end
add_to_backlog(args.batch, {'queues'}) -- they may have been emptied too
work_off_backlog()
return true
