-- The queues named in args.names, or else a page of each lane, and what else a decision needs besides nodes.
local reply = {now = now, queues = {}, shares = {}, limits = read_hash('gq:limits'), drains = read_hash('gq:drains')}
local names = args.names or {}
if not args.names then
  for _, lane in ipairs(call('SMEMBERS', 'gq:lanes')) do
    local pages = math.ceil(call('ZCARD', 'gq:lane:' .. lane) / args.page_size)
    local first = (args.page % pages) * args.page_size
    reply.is_cut = reply.is_cut or pages > 1
    for _, name in ipairs(call('ZRANGE', 'gq:lane:' .. lane, first, first + args.page_size - 1)) do names[#names + 1] = name end
  end
end

local MAX_USERS_QUEUES = 32

local function describe(name, queue)
  local head = queue_head(name) or 0
  local kind, time_limit, gave_way = unpack(call('HMGET', job_key(head), 'kind', 'time_limit', 'gave_way'))
  -- Jobs with declared GPU memory share a queue whatever their kinds, so the first one's stands for their host memory.
  kind = queue.kind ~= '' and queue.kind or kind or ''
  local batch_pause, directory_pause = stagger_keys(queue)
  return {
    name = name,
    doc = queue.doc,
    count = call('LLEN', ready_key(name)),
    head = head,
    head_kind = kind,
    waited_s = math.max(0, now - math.max(queue.since or now, queue.begin_at or 0)),
    estimate = call('GET', 'gq:kind:' .. kind),
    paused_ms = math.max(0, call('PTTL', batch_pause), call('PTTL', directory_pause)),
    kept = has_kept_room(queue) and queue.kept,
    gave_way = gave_way ~= false,
    time_limit_s = time_limit_of({time_limit = time_limit}, reply.limits),
    spec = tonumber(reply.limits.short_gpus or 0) > 0 and public_spec(head),
    batch_running = call('HGET', 'gq:batch:' .. queue.batch, 'running'),
    keeps_service_idle = queue.uses and not has_running_users(queue.uses),
  }
end

local function describe_users(service_id)
  local mem, peak, ended = unpack(call('HMGET', job_key(service_id), 'mem', 'peak', 'users_ended'))
  local users = {
    exist = has_users(service_id), some_run = has_running_users(service_id), wanting = {},
    ended_s = ended and now - ended or nil,
    may_start = outlook_of(service_id) == 'ready', service_mib = mem or 0, service_peak_mib = peak}
  for _, name in ipairs(call('HKEYS', users_key(service_id))) do
    if #users.wanting == MAX_USERS_QUEUES then break end
    local queue = read_hash('gq:queue:' .. name)
    if queue.doc then table.insert(users.wanting, describe(name, queue)) end
  end
  return users
end

for _, name in ipairs(names) do
  local queue = read_hash('gq:queue:' .. name)
  if queue.doc then
    table.insert(reply.queues, describe(name, queue))
    reply.queues[#reply.queues].users = queue.service and describe_users(queue.service)
  end
end
if #names > 0 or args.with_shares then
  for user, served_at in pairs(read_hash('gq:served')) do
    reply.shares[user] = {served_at = served_at, jobs_on = read_hash('gq:share:' .. user)}
    if next(resource_limits(user, reply.limits)) then reply.shares[user].reserved = reserved_by(user) end
  end
end
return reply
