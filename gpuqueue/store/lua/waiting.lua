-- The queues named in a.names, or else a window on each lane, and what else a decision needs besides nodes.
local names, cut = a.names or {}, 0
for _, lane in ipairs(a.names and {} or R('SMEMBERS', 'gq:lanes')) do
  local pages = math.ceil(R('ZCARD', 'gq:lane:' .. lane) / a.window)
  local first = (a.page % pages) * a.window
  if pages > 1 then cut = 1 end
  for _, name in ipairs(R('ZRANGE', 'gq:lane:' .. lane, first, first + a.window - 1)) do names[#names + 1] = name end
end
local queues, shares, served = {}, {}, R('HGETALL', 'gq:served')
for _, name in ipairs(names) do
  local queue, list = read_hash('gq:queue:' .. name), 'rq:queue:' .. name
  if queue.doc then
    queues[#queues + 1] = {name, queue.doc, R('LLEN', list), R('LINDEX', list, 0) or 0, queue.since or tostring(now),
                           R('GET', 'gq:kind:' .. queue.kind) or '{}', R('PTTL', 'gq:stagger:' .. queue.batch)}
  end
end
for i = 1, #names > 0 and #served or 0, 2 do
  shares[#shares + 1] = {served[i], served[i + 1], R('HGETALL', 'gq:share:' .. served[i])}
end
return {tostring(now), queues, shares, R('HGET', 'gq:limits', 'max_gpus') or '', cut, R('SMEMBERS', 'gq:drained')}
