-- Every worker's advert, and the jobs of those that have gone silent.
local nodes, beats = {}, R('ZRANGE', 'gq:beats', 0, -1, 'WITHSCORES')
local uptime_s = tonumber(string.match(R('INFO', 'server'), 'uptime_in_seconds:(%d+)'))
local meta = read_hash('gq:meta')
local restarted = meta.redis_run ~= redis_run_id()
for i = 1, #beats, 2 do
  local node, due = R('HMGET', 'gq:node:' .. beats[i], 'advert', 'seen'), tonumber(beats[i + 1])
  -- The time that Redis itself was away is not held against a worker that was up until then.
  local excused = R('SISMEMBER', 'gq:awaited', beats[i]) == 1
    or (restarted and due > tonumber(meta.last_beat) and uptime_s < due - node[2])
  local silent = due <= now and not excused
  local jobs = silent and R('SMEMBERS', 'gq:running:' .. beats[i]) or {}
  for _, id in ipairs(silent and R('HKEYS', 'gq:ranks:' .. beats[i]) or {}) do jobs[#jobs + 1] = id end
  nodes[#nodes + 1] = {node[1], node[2], silent and 1 or 0, jobs}
end
return {tostring(now), nodes, R('SMEMBERS', 'gq:drained'), R('SCARD', 'gq:awaited'), R('HGETALL', 'gq:drains'),
        R('HGETALL', 'gq:limits')}
