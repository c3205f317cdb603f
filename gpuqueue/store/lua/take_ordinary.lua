-- Note that an ordinary job is about to hold the GPUs in `args.uuids`, unless that leaves too few for short jobs.
-- `args.spare` has the GPUs that its worker counts on for those, each with the time of the advert that it went by. Another
-- worker may have taken one since. Returns whether the job may go ahead.
allow_when_full()
local left = 0
for uuid, seen_at in pairs(args.spare) do
  if tonumber(call('GET', 'gq:ordinary:' .. uuid) or 0) <= seen_at then left = left + 1 end
end
if left < args.wanted then return false end
for _, uuid in ipairs(args.uuids) do call('SET', 'gq:ordinary:' .. uuid, now, 'EX', args.keep_s) end
return true
