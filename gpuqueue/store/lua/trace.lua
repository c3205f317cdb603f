-- Store what a rank of a running attempt has done with files, which is in ARGV[2]. Returns false if it does not run.
allow_when_full()
local job = read_job(args.id)
local rank = rank_of(job, args.run)
if not rank or has_rank_ended(job, rank) then return false end
local key, attempt = files_key(job.id), job.attempt
local part = attempt .. '.' .. rank
-- After a power cut, a node may have fewer records than it has sent.
if args.record_bytes < tonumber(call('HGET', key, 'records:' .. part) or 0) then return true end
call('HSET', key, 'trace:' .. part, ARGV[2], 'records:' .. part, args.record_bytes, 'sequence', args.sequence,
  'attempt:' .. attempt, cjson.encode({started_at = tonumber(job.started), ranks = #placements_of(job)}))
if args.has_changes then call('HSET', key, 'changed:' .. attempt, 1) end
if job.retried then call('HSET', key, 'retried', job.retried) end
note_new_trace(job.id)
return true
