-- The sums that `usage` reports.

-- Add what one rank of an attempt took. `state` is the job's next one, and `deciding` the report that explains it.
local function add_usage(job, report, state, deciding)
  for day, amounts in pairs(report.usage) do
    for name, amount in pairs(amounts) do call('HINCRBYFLOAT', 'gq:usage:' .. day, name .. ':' .. job.user, amount) end
    call('EXPIRE', 'gq:usage:' .. day, args.keep_usage_s)
  end
end
