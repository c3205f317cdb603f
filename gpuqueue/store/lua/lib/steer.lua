-- Whether the job is in one of the states in which the user meant it. A retry revives the jobs behind the retried one,
-- and that is no change behind the user's back.
local function is_as_seen(job)
  local seen = a.seen and a.seen[job.id]
  return not seen or string.find(seen, job.state, 1, true) or (job.state == 'queued' and a.ended[job.id])
end

-- Apply `change` to the jobs in a.ids. Returns how many it had time for, and the ids for which it says no.
local function steer(change)
  even_when_full()
  local refused = {}
  for done, id in ipairs(a.ids) do
    local job = read_job(id)
    if is_visible(job) and is_as_seen(job) and change(job) then
      if a.forced and job.user ~= a.user then write_job(job, {forced = a.forced}) end
      ripple(id)
    else
      refused[#refused + 1] = id
    end
    if spent() then return {done, refused} end
  end
  return {#a.ids, refused}
end
