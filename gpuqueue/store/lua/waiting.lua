-- The queues named in a.names, or else a window on each lane, and what else a decision needs besides nodes.
local names, cut = a.names or {}, 0
for _, lane in ipairs(a.names and {} or R('SMEMBERS', 'gq:lanes')) do
  local pages = math.ceil(R('ZCARD', 'gq:lane:' .. lane) / a.window)
  local first = (a.page % pages) * a.window
  if pages > 1 then cut = 1 end
  for _, name in ipairs(R('ZRANGE', 'gq:lane:' .. lane, first, first + a.window - 1)) do names[#names + 1] = name end
end
-- Jobs with declared GPU memory share a queue whatever their kinds, so the first one's stands for their host memory.
local function kind_of(queue, head)
  if queue.kind ~= '' then return queue.kind end
  local spec = R('GET', 'gq:spec:' .. head) or ''
  return string.match(spec, ',"kind":"([^"]*)"') or ''
end
local queues, shares, served = {}, {}, R('HGETALL', 'gq:served')
local limits, drains = read_hash('gq:limits'), R('HGETALL', 'gq:drains')
local time_matters = limits.max_time or #drains > 0
for _, name in ipairs(names) do
  local queue, list = read_hash('gq:queue:' .. name), 'rq:queue:' .. name
  if queue.doc then
    local has_room = has_kept_room(queue)
    local head = R('LINDEX', list, 0) or 0
    local stop, stop_run, run = unpack(R('HMGET', 'rq:job:' .. head, 'stop', 'stop_run', 'run'))
    local paused_ms = math.max(R('PTTL', 'gq:stagger:' .. queue.batch), R('PTTL', 'gq:stagger:' .. (queue.stagger or '')))
    local limit_s = time_matters and head ~= 0 and time_limit_of(head, limits)
    local running = max_running_of(queue.doc) and R('HGET', 'gq:batch:' .. queue.batch, 'running')
    queues[#queues + 1] = {name, queue.doc, R('LLEN', list), head, queue.since or tostring(now),
                           R('GET', 'gq:kind:' .. kind_of(queue, head)) or '{}', paused_ms,
                           has_room and queue.kept or '', stop == 'preempt' and stop_run == run and 1 or 0,
                           tostring(limit_s or ''), running or 0}
  end
end
for i = 1, #names > 0 and #served or 0, 2 do
  shares[#shares + 1] = {served[i], served[i + 1], R('HGETALL', 'gq:share:' .. served[i])}
end
return {tostring(now), queues, shares, R('HGETALL', 'gq:limits'), cut, R('SMEMBERS', 'gq:drained'), drains}
