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

-- Tell a job's later attempts, and the jobs that wait for it, which files it has changed. Only workers read the text.
local function pass_on_written(job, written)
  call('SADD', 'gq:written:' .. job.id, written)
  for _, gate in ipairs(call('SMEMBERS', 'gq:feeds:' .. job.id)) do call('SADD', 'gq:gate:' .. gate .. ':written', written) end
end

local function written_before(job)
  local texts = call('SMEMBERS', 'gq:written:' .. job.id)
  for gate in string.gmatch(job.needs or '', '%S+') do
    for _, text in ipairs(call('SMEMBERS', 'gq:gate:' .. gate .. ':written')) do texts[#texts + 1] = text end
  end
  return texts
end
