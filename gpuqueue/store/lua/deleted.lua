-- Those of the jobs in args.ids that are still counted in a state, although another program has deleted their hash.
local deleted = {}
for _, id in ipairs(args.ids) do
  if call('HEXISTS', job_key(id), 'state') == 0 and indexed_state(id) then deleted[#deleted + 1] = id end
end
return {ids = deleted}
