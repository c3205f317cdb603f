-- Every worker's advert, and the jobs of those that have gone silent.
local nodes, beats = {}, R('ZRANGE', 'gq:beats', 0, -1, 'WITHSCORES')
for i = 1, #beats, 2 do
  local node, silent = R('HMGET', 'gq:node:' .. beats[i], 'advert', 'seen'), tonumber(beats[i + 1]) <= now
  nodes[#nodes + 1] = {node[1], node[2], silent and 1 or 0, silent and R('SMEMBERS', 'gq:running:' .. beats[i]) or {}}
end
return {tostring(now), nodes, R('SMEMBERS', 'gq:drained'), R('SCARD', 'gq:awaited')}
