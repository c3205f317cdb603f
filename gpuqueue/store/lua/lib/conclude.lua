-- What is done once, at the end of every script.

-- List a batch as open or ended. Either change is news for its user's next plain `wait`.
local function file_batch(batch)
  local found = R('HMGET', 'gq:batch:' .. batch, 'queued', 'held', 'running', 'notify', 'user', 'pool')
  local notify, user, pool, changed = found[4], found[5], found[6], false
  if (found[1] or 0) + (found[2] or 0) + (found[3] or 0) > 0 then
    R('ZADD', 'gq:batches:open', batch, batch)
    changed = R('ZREM', 'gq:batches:ended', batch) == 1
    R('HDEL', 'gq:notices', batch)
  elseif R('ZREM', 'gq:batches:open', batch) == 1 then
    changed = true
    R('ZADD', 'gq:batches:ended', now, batch)
    if notify then R('HSET', 'gq:notices', batch, user) end
  end
  if changed and not pool then R('SADD', 'gq:unwaited:' .. user, batch) end
end

-- Any one worker will do: it works out which others have something to start, and wakes those. A dispatcher is asked
-- first, since an older worker cannot tell who could run a job that needs a feature.
local function wake_one_worker()
  for _, key in ipairs({'gq:dispatchers', 'gq:beats'}) do
    for _, worker in ipairs(R('ZREVRANGE', key, 0, 15)) do
      if tell(worker, 'dispatch') then return end
    end
  end
end

-- Runs after every script, when no job is between two states.
local function conclude(result)
  for name, changes in pairs(queue_changes) do write_queue(name, changes) end
  for batch in pairs(behind and reopened_batches or {}) do
    if R('ZCOUNT', 'gq:backlog', batch, '(' .. (batch + 1)) > 0 then park(batch) end
  end
  for batch in pairs(touched_batches) do file_batch(batch) end
  if some_ended then R('ZREMRANGEBYRANK', 'gq:lately_ended', 0, -MOST_LATELY_ENDED - 1) end
  if wake_a_worker then wake_one_worker() end
  return {result, behind and 1 or 0}
end
