-- Snapshots of code, and the files that jobs have changed since.

local function count_holder(key, change)
  local holders = call('HINCRBY', key, 'holders', change)
  if holders <= 0 then call('UNLINK', key) end
  return holders
end

-- Change how many of a batch's jobs need a snapshot. One that is new to Redis must come with the ids of its packs.
local function hold_snapshot(batch, snapshot, change, packs)
  local held, key = 'gq:batch:' .. batch .. ':snapshots', 'gq:snapshot:' .. snapshot
  local before = tonumber(call('HGET', held, snapshot) or 0)
  local after = math.max(0, before + change)
  if after > 0 then call('HSET', held, snapshot, after) else call('HDEL', held, snapshot) end
  if (before > 0) == (after > 0) then return end
  local step, stored = after > 0 and 1 or -1, call('HGET', key, 'packs')
  if not stored and packs then call('HSET', key, 'packs', packs) end
  if count_holder(key, step) <= 0 or not stored then
    for pack in string.gmatch(stored or packs or '', '%S+') do count_holder('gq:pack:' .. pack, step) end
  end
end

-- A batch lists the files that its jobs, and the jobs that they wait for, have changed. Only workers read the entries.
local MAX_WRITTEN = 100000
local function written_key(batch)
  return 'gq:batch:' .. batch .. ':written'
end

local function add_written(batch, entries)
  local length = call('ZCARD', written_key(batch))
  for _, entry in ipairs(entries) do
    if length < MAX_WRITTEN then length = length + call('ZADD', written_key(batch), 'NX', length, entry) end
  end
end

-- Give the batch of a gate what is new in the list of another, which has a member of that gate.
local function pass_on_written(batch, gate)
  local waiting = string.match(gate, '%d+')
  if waiting == batch then return end
  local passed = tonumber(call('HGET', written_key(waiting) .. ':from', batch) or 0)
  local entries = call('ZRANGE', written_key(batch), passed, -1)
  if #entries == 0 then return end
  add_written(waiting, entries)
  call('HSET', written_key(waiting) .. ':from', batch, passed + #entries)
end
