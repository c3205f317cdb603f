-- Go on with the backlog. Only one caller at a time does, or a large lab's workers would keep Redis from all else.
if call('EXISTS', 'gq:backlog') == 0 then return 'done' end
if (call('GET', 'gq:backlog:lease') or args.holder) ~= args.holder then return 'taken' end
allow_when_full()
work_off_backlog()
if has_backlog then
  call('SET', 'gq:backlog:lease', args.holder, 'PX', args.lease_ms)
  return 'more'
end
call('DEL', 'gq:backlog:lease')
return 'done'
