-- Replace what is known of a kind or a program, unless another worker has done so since it was read.
even_when_full()
if (R('GET', a.key) or '') ~= a.old then return 0 end
R('SET', a.key, a.new, 'EX', a.keep_s)
wake_a_worker = a.wake
return 1
