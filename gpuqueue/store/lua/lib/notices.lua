-- The messages that `--notify` asks for. Each batch has a hash of what is yet to be told, and `gq:notices` lists the
-- batches that may have something. A message counts as told only once its worker has reported on it.
local new_events = {} -- by batch and event: how many this script has seen, and the first one's job

local function notices_key(batch)
  return 'gq:batch:' .. batch .. ':notices'
end

-- `event` is start, failure or held.
local function note_event(job, event)
  local events = new_events[job.batch] or {}
  events[event] = events[event] or {count = 0, job = job.id}
  events[event].count = events[event].count + 1
  new_events[job.batch] = events
end

-- The set of events that the batch's user wants to hear of. A batch that holds itself never ends, so it always tells.
local function wanted_events(batch)
  local has_address, names = unpack(call('HMGET', 'gq:batch:' .. batch, 'notify', 'notify_on'))
  if not has_address then return {} end
  local wanted = {held = true}
  for name in string.gmatch(names or 'end', '%a+') do wanted[name] = true end
  return wanted
end

-- Store this script's events for a batch, whose user is listed as having messages.
local function store_events(batch, user, has_ended_now)
  if not has_ended_now and not new_events[batch] then return end
  local wanted, key = wanted_events(batch), notices_key(batch)
  local tells_end = has_ended_now and wanted['end']
  local has_news = tells_end
  for event, seen in pairs(new_events[batch] or {}) do
    if wanted[event] and not tells_end then -- a failure that ends the batch needs no message beside the end's
      call('HINCRBY', key, event, seen.count)
      call('HSETNX', key, event .. ':job', seen.job)
      has_news = true
    end
  end
  if has_news then call('HSET', 'gq:notices', batch, user) end
end

-- A batch that is retried tells its first start and its first failure again.
local function begin_notices_afresh(batch)
  call('HDEL', notices_key(batch), 'start:told', 'start:job', 'failure:told', 'failure:job')
end

-- The batch's next message, or nil. Its `covers` has how many of each event it tells of, and `due_at` when it may go.
local function next_notice(batch)
  local wanted, stored, untold = wanted_events(batch), read_hash(notices_key(batch)), {}
  for _, event in ipairs({'start', 'failure', 'held'}) do
    if wanted[event] and tonumber(stored[event] or 0) > 0 then untold[event] = tonumber(stored[event]) end
  end
  local notice = {due_at = tonumber(stored.busy_until or 0), tries = tonumber(stored.tries or 0), covers = untold}
  for _, event in ipairs({'start', 'failure'}) do
    if untold[event] and stored[event .. ':job'] and not stored[event .. ':told'] then
      notice.event, notice.job, notice.covers = event, stored[event .. ':job'], {[event] = untold[event]}
      return notice
    end
  end
  local ended_at = call('ZSCORE', 'gq:batches:ended', batch)
  local held, halt, pool = unpack(call('HMGET', 'gq:batch:' .. batch, 'held', 'halt', 'pool'))
  if untold.held and halt and tonumber(held or 0) > 0 then
    notice.event, notice.why_held = 'held', halt
  elseif ended_at and wanted['end'] and stored['end:told'] ~= ended_at then
    notice.event, notice.ended_at = 'end', ended_at
  elseif untold.start or untold.failure then
    notice.event = 'summary'
    if not (pool and ended_at) then -- the worker of a `gpuqueue run` leaves when its batch ends
      notice.due_at = math.max(notice.due_at, (stored.told_at or 0) + SUMMARY_EVERY_S)
    end
  end
  return notice.event and notice or nil
end

-- The user of each batch that has a message to send now.
local function due_notices()
  local due = {}
  for batch, user in pairs(read_hash('gq:notices')) do
    local notice = next_notice(batch)
    if not notice then call('HDEL', 'gq:notices', batch) elseif notice.due_at <= now then due[batch] = user end
  end
  return due
end
