-- The use from day args.first to args.last, summed for each name of the grouping args.by and for each day, and the ranks
-- that still run. All is read at one instant, so a job that ends meanwhile counts once.
local by_name, by_day = {}, {}
local function count(day, name, amounts)
  add_to_row(by_name, name, amounts)
  add_to_row(by_day, tostring(day), amounts)
end

for day = args.first, args.last do
  for name, text in pairs(read_hash(usage_key(day, args.by))) do count(day, name, cjson.decode(text)) end
end

-- A node that has gone silent may be dead, so its jobs count only up to its last heartbeat.
local silent_since = {}
for _, worker in ipairs(read_workers()) do silent_since[worker.id] = worker.is_silent and worker.seen_at end

-- A rank's report is stored only when the last rank of its attempt ends.
local function count_ended_rank(report)
  for _, entry in ipairs(report.usage) do
    local day, by, name, amounts = unpack(entry)
    if by == args.by and args.first <= day and day <= args.last then count(day, name, amounts) end
  end
end

local running = {}
for _, id in ipairs(call('ZRANGE', 'gq:state:running', 0, -1)) do
  local job = read_job(id)
  for number, placement in ipairs(placements_of(job)) do
    local report = call('HGET', 'gq:ended_ranks:' .. id, number - 1)
    if report then
      count_ended_rank(cjson.decode(report))
    else
      local known_until = silent_since[placement.worker] or now
      running[#running + 1] = {record = as_record(job), rank = number - 1, known_until = known_until}
    end
  end
end
return {by_name = by_name, by_day = by_day, running = running, models = read_hash('gq:usage:models')}
