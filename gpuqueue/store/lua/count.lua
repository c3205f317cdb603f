-- Count the jobs of these id ranges in each state.
local counts = {}
for state in pairs(STATES) do
  counts[state] = 0
  for _, span in ipairs(args.spans) do
    counts[state] = counts[state] + call('ZCOUNT', 'gq:state:' .. state, span[1], span[2])
  end
end
return counts
