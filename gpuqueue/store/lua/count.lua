-- Count the jobs of these id ranges in each state.
local counts = {}
for i, state in ipairs(a.states) do
  counts[i] = 0
  for _, span in ipairs(a.spans) do counts[i] = counts[i] + R('ZCOUNT', 'gq:state:' .. state, span[1], span[2]) end
end
return counts
