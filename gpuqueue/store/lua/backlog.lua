-- Go on with the backlog. Only one caller at a time does, or a large lab's workers would keep Redis from all else.
if R('EXISTS', 'gq:backlog') == 0 then return 'done' end
if (R('GET', 'gq:backlog:lease') or a.holder) ~= a.holder then return 'taken' end
even_when_full()
work_off_backlog()
if behind then R('SET', 'gq:backlog:lease', a.holder, 'PX', a.lease_ms) else R('DEL', 'gq:backlog:lease') end
return behind and 'more' or 'done'
