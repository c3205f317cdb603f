-- Take the next number for a gate of a published batch. Returns -1 if the batch is gone.
even_when_full()
if not is_visible({batch = a.batch}) then return -1 end
return R('HINCRBY', 'gq:batch:' .. a.batch, 'gates', 1) - 1
