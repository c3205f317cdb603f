-- Jobs' traces, and the undo that some jobs wait for before they run again. The jobs that are undone together are a
-- group, which has the number of a batch. One worker answers for each group.

local function files_key(id)
  return 'gq:files:' .. id
end

local function group_key(group)
  return 'gq:batch:' .. group .. ':undo'
end

-- Workers fetch the traces that are newer than the last they have, so no two may have the same time.
local function note_new_trace(id)
  local latest = tonumber(call('ZRANGE', 'gq:traced', -1, -1, 'WITHSCORES')[2] or 0)
  call('ZADD', 'gq:traced', math.max(now, latest + 1e-5), id)
end

-- An undo must know what all running jobs have done until now, and each worker tells that before its heartbeat.
local function call_for_traces(group)
  call('HSET', 'gq:batch:' .. group, 'undo_since', now)
  for _, worker in ipairs(call('ZRANGEBYSCORE', 'gq:beats', now, '+inf')) do tell(worker, 'sync') end
end

-- `cause` is `order`, `restart` or `plan`. The job does not start until it has left the group.
local function join_group(job, group, worker, cause)
  write_job(job, {undo = group})
  call('HSET', group_key(group), job.id, cause)
  call('HSETNX', 'gq:undoing', group, worker)
end

local function leave_group(job)
  call('HDEL', group_key(job.undo), job.id)
  if call('EXISTS', group_key(job.undo)) == 0 then call('HDEL', 'gq:undoing', job.undo) end
  write_job(job, {undo = false})
end

-- Whether the job's latest attempt does not count, since it saw the wrong files.
local function must_run_again(job)
  return job.rerun_of == tostring(job.attempt)
end

-- A person has the job run again. Its order is then checked only against the jobs that have not ended by now.
local function begin_afresh(job)
  write_job(job, {retried = now, rerun = false, reruns = false, remark = false})
  if call('EXISTS', files_key(job.id)) == 1 and not job.undo then
    call('HSET', files_key(job.id), 'retried', now)
    note_new_trace(job.id)
  end
end
