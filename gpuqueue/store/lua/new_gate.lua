-- Take the next number for a gate of a published batch. Returns -1 if the batch is gone.
allow_when_full()
if not is_published(args.batch) then return -1 end
return call('HINCRBY', 'gq:batch:' .. args.batch, 'gates', 1) - 1
