-- How the jobs in args.ids are tied to others, and the gates on both sides of them. It reads on into args.ahead of the
-- jobs behind them, so that a long chain does not take a call for each job. Returns how many ids there was time for.
local MAX_WAITERS = 50 -- Python reads the rest of a longer list
local reply, ids, listed_jobs, listed_gates = {done = 0, jobs = {}, gates = {}}, {}, {}, {}

local function list_job(id)
  if listed_jobs[id] or #ids >= #args.ids + args.ahead then return end
  listed_jobs[id] = true
  table.insert(ids, id)
end

local function list_gate(name)
  if not listed_gates[name] then
    local gate, waiters = read_gate(name), 'gq:gate:' .. name .. ':waiters'
    listed_gates[name] = {
      name = name, open = gate.open, strict = gate.strict, failures = gate.failures, bad = gate.bad,
      ignores_skipped = gate.ignores_skipped and true, waiter_count = call('LLEN', waiters),
      waiters = call('LRANGE', waiters, 0, MAX_WAITERS - 1)}
    table.insert(reply.gates, listed_gates[name])
  end
  return listed_gates[name]
end

local function describe(job)
  local link = {
    id = job.id, batch = job.batch, user = job.user, state = job.state, attempt = job.attempt, failure = job.failure,
    reason = job.remark or job.reason, stop = job.stop, blocked = job.status == 'deferred', closed = job.closed and true,
    bad = job.bad, undo = job.undo and true, is_halted = halt_reason(job.batch) and true, needs = {},
    feeds = call('SMEMBERS', 'gq:feeds:' .. job.id), uses = job.uses, lost_service = job.lost_service and true}
  for name in string.gmatch(job.needs or '', '%S+') do table.insert(link.needs, list_gate(name).name) end
  for _, name in ipairs(link.feeds) do
    for _, id in ipairs(list_gate(name).waiters) do list_job(tonumber(id)) end
  end
  if job.service then
    link.is_service, link.is_ready, link.user_count = true, outlook_of(job.id) == 'ready', 0
    link.had_users, link.users_ended, link.stood_by = job.had_users and true, job.users_ended and true, job.stood_by and true
    for _, count in ipairs(call('HVALS', users_key(job.id))) do link.user_count = link.user_count + count end
  end
  return link
end

for _, id in ipairs(args.ids) do list_job(id) end
while ids[reply.done + 1] do
  reply.done = reply.done + 1
  local job = read_job(string.format('%d', ids[reply.done]))
  if job.state and is_published(job.batch) then table.insert(reply.jobs, describe(job)) end
  if is_out_of_time() then break end
end
return reply
