-- Store the pack in ARGV[2], unless its snapshot has been given up meanwhile: then nothing would ever delete it.
local key = 'gq:pack:' .. args.pack
if call('EXISTS', key) == 0 then return false end
call('HSETNX', key, 'sealed', ARGV[2])
return true
