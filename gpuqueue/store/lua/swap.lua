-- Give each key its new value if it still has the old one, where "" stands for none. Returns the keys that do not.
allow_when_full()
local stale = {}
for _, row in ipairs(args.rows) do
  local key, old, new = unpack(row)
  if (call('GET', key) or '') == old then
    call('SET', key, new)
    if args.keep_s then call('EXPIRE', key, args.keep_s) end
  else
    stale[#stale + 1] = key
  end
end
wake_a_worker = args.wake and #stale < #args.rows
return {stale = stale}
