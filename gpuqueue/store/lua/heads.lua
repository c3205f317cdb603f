-- The ids of the first ready jobs of some queues. args.counts says how many, by queue.
local ids = {}
for queue, count in pairs(args.counts) do ids[queue] = call('LRANGE', ready_key(queue), 0, count - 1) end
return ids
