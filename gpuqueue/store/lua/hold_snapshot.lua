-- Change a batch's hold on a snapshot. Returns the snapshot's packs that have yet to be sent.
if args.count < 0 then allow_when_full() end
local key = 'gq:snapshot:' .. args.snapshot
if call('HGET', 'gq:batch:' .. args.batch, 'token') ~= args.token then return {} end
if not args.packs and call('EXISTS', key) == 0 then return {} end
hold_snapshot(args.batch, args.snapshot, args.count, args.packs)
local missing = {}
for pack in string.gmatch(call('HGET', key, 'packs') or '', '%S+') do
  if call('HEXISTS', 'gq:pack:' .. pack, 'sealed') == 0 then missing[#missing + 1] = pack end
end
return {is_held = true, missing = missing}
