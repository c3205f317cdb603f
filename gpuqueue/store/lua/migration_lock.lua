-- Begin a migration: raise the format, so that every script of an older version refuses to run. While older workers are
-- up, that takes args.replaces_older_workers; without it, their adverts are returned and nothing is changed.
allow_when_full()
if tonumber(call('GET', 'gq:format') or 0) == FORMAT then return {} end
local adverts = {}
for _, worker in ipairs(read_workers()) do
  if not worker.is_silent and args.replaces_older_workers then
    call('ZADD', 'gq:beats', 'LT', now, worker.id) -- it ends at its next heartbeat
  elseif not worker.is_silent then
    adverts[#adverts + 1] = worker.advert
  end
end
if #adverts == 0 then call('MSET', 'gq:format', FORMAT, 'gq:migration', args.first_step) end
return {adverts = adverts}
