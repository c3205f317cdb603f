-- The sums that `usage` reports. Each day has a hash for users, one for nodes and one for models of GPU. A row there is
-- one JSON object of figures, since a field for each would take twice the memory.

local KEEP_USAGE_DAYS = 400 -- as KEEP_DAYS in model/usage.py

local function usage_key(day, by)
  return 'gq:usage:' .. day .. ':' .. by
end

-- Add the amounts to the table of sums that `rows` has under this name.
local function add_to_row(rows, name, amounts)
  local sums = rows[name] or {}
  for figure, amount in pairs(amounts) do sums[figure] = (sums[figure] or 0) + amount end
  rows[name] = sums
end

local function store_usage(day, by, name, amounts)
  local key = usage_key(day, by)
  local sums = cjson.decode(call('HGET', key, name) or '{}')
  for figure, amount in pairs(amounts) do sums[figure] = math.floor(((sums[figure] or 0) + amount) * 1000 + 0.5) / 1000 end
  call('HSET', key, name, cjson.encode(sums))
  call('EXPIREAT', key, (day + KEEP_USAGE_DAYS) * 86400)
end

-- Add what one rank of an attempt took. `state` is the job's next one, and `deciding` the report that explains it.
local function add_usage(job, report, state, deciding)
  -- A resumable job is meant to reach its time limit, and goes on from there.
  local has_failed = deciding.failure and not (deciding.failure == 'time_limit' and state == 'queued')
  for _, entry in ipairs(report.usage) do
    local day, by, name, amounts = unpack(entry)
    amounts.failed = has_failed and amounts.gpu or nil
    store_usage(day, by, name, amounts)
  end
end
