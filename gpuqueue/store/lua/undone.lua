-- Note how the attempts of each row's job were undone. The job stays in its group.
allow_when_full()
for _, row in ipairs(args.rows) do
  if call('EXISTS', files_key(row.id)) == 1 then
    for attempt, text in pairs(row.attempts) do call('HSETNX', files_key(row.id), 'undone:' .. attempt, text) end
    note_new_trace(row.id)
  end
end
return true
