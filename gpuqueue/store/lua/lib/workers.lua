-- False for a worker that has been given up, until its next heartbeat.
local function is_known_worker(id)
  return call('ZSCORE', 'gq:beats', id) ~= false
end

-- Every worker that Redis knows, with its advert, and whether it has gone silent.
local function read_workers()
  local workers, beats = {}, call('ZRANGE', 'gq:beats', 0, -1, 'WITHSCORES')
  local meta, uptime_s = read_hash('gq:meta'), redis_uptime_s()
  local has_restarted = meta.redis_run ~= redis_run_id()
  for i = 1, #beats, 2 do
    local id, due_at = beats[i], tonumber(beats[i + 1])
    local advert, seen_at = unpack(call('HMGET', 'gq:node:' .. id, 'advert', 'seen'))
    if advert then -- otherwise another program has deleted it, and its next heartbeat brings it back
      -- The time that Redis itself was away is not held against a worker that was up until then.
      local is_excused = call('SISMEMBER', 'gq:awaited', id) == 1
        or (has_restarted and due_at > tonumber(meta.last_beat) and uptime_s < due_at - seen_at)
      workers[#workers + 1] = {id = id, advert = advert, seen_at = seen_at, is_silent = due_at <= now and not is_excused}
    end
  end
  return workers
end
