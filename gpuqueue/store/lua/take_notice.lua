-- Give a worker the batch's next message, if one is due. No other worker gets any of the batch's for args.lease_s.
allow_when_full()
local notice = is_published(args.batch) and call('HEXISTS', 'gq:notices', args.batch) == 1 and next_notice(args.batch)
if not notice or notice.due_at > now then return {} end
call('HSET', notices_key(args.batch), 'sender', args.sender, 'busy_until', now + args.lease_s)
return {notice = notice}
