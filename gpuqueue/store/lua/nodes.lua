-- Every worker's advert, and the jobs of those that have gone silent.
local workers = read_workers()
for _, worker in ipairs(workers) do worker.job_ids = worker.is_silent and call('HKEYS', 'gq:running:' .. worker.id) end
return {now = now, workers = workers, awaited = call('SCARD', 'gq:awaited'), drains = read_hash('gq:drains'),
        limits = read_hash('gq:limits')}
