-- Add what a worker has seen its GPUs do. Each span lies within one day. `gq:usage:counted` says up to when each source
-- has been counted, and only the time after that is added, so no time counts twice, whoever sends it and however often.
allow_when_full()
local FORGET_SOURCE_S = 7 * 86400

for uuid, model in pairs(args.models) do call('HSETNX', 'gq:usage:models', uuid, model) end
call('ZREMRANGEBYSCORE', 'gq:usage:counted', 0, now - FORGET_SOURCE_S)
call('ZREMRANGEBYSCORE', 'gq:usage:counted', now + 3600, '+inf') -- Redis's clock was wrong, and has been set back

local counted_until, seen_until, added = {}, {}, {}
for _, span in ipairs(args.spans) do
  local source = span.source
  counted_until[source] = counted_until[source] or tonumber(call('ZSCORE', 'gq:usage:counted', source) or 0)
  local seconds = span.to - math.max(span.from, counted_until[source])
  if seconds > 0 then
    seen_until[source] = math.max(span.to, seen_until[source] or 0)
    added[span.day] = added[span.day] or {user = {}, node = {}, model = {}}
    for by, name in pairs(span.names) do add_to_row(added[span.day][by], name, {[span.figure] = seconds}) end
  end
end

for day, groupings in pairs(added) do
  for by, rows in pairs(groupings) do
    for name, amounts in pairs(rows) do store_usage(day, by, name, amounts) end
  end
end
for source, moment in pairs(seen_until) do call('ZADD', 'gq:usage:counted', moment, source) end
return true
