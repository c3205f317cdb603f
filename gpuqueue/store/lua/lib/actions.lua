-- What the scripts of users' actions share. Python's table of actions says which states each one accepts.
local function accepts(action, job)
  return ACTIONS[action][job.state]
end

-- Whether the retry of its dependency, in this same action, has just revived the job.
local function was_revived(job)
  return job.state == 'queued' and args.ended[job.id]
end

-- Whether the job is still in a state in which the user saw it, if they chose it from a list.
local function is_as_seen(job)
  local seen = args.seen and args.seen[job.id]
  return not seen or seen[job.state] or was_revived(job)
end

-- Call `change` on each job in args.ids. Returns how many there was time for, and those for which it returned false.
local function apply_action(change)
  allow_when_full()
  local reply = {done = 0, refused = {}}
  for _, id in ipairs(args.ids) do
    local job = read_job(id)
    if is_published(job.batch) and is_as_seen(job) and change(job) then
      if job.user ~= args.user then write_job(job, {forced = args.forced}) end
      update_dependents(id)
    else
      table.insert(reply.refused, id)
    end
    reply.done = reply.done + 1
    if is_out_of_time() then break end
  end
  return reply
end
