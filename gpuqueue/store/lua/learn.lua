-- Replace a kind's estimate, unless another worker has done so since it was read.
if (R('GET', 'gq:kind:' .. a.kind) or '') ~= a.old then return 0 end
R('SET', 'gq:kind:' .. a.kind, a.new, 'EX', a.keep_s)
wake_a_worker = a.wake
return 1
