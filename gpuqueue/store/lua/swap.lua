-- Give each key its new value if it still has the old one. Returns the keys that do not.
even_when_full()
local changed = {}
for _, row in ipairs(a.rows) do
  local key, old, new = unpack(row)
  if R('GET', key) == old then R('SET', key, new) else changed[#changed + 1] = key end
end
return changed
