-- Note the code that an attempt started with. A short attempt may have ended by now.
even_when_full()
local key = 'rq:job:' .. a.id
if R('HGET', key, 'token') == a.token then R('HSET', key, 'code:' .. a.attempt, a.code) end
return 1
