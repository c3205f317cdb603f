-- What a service and its users do to each other. docs/scripts.md has the rules.

-- An attempt that has lost its service does not succeed, even if it ends before its worker hears of this.
local function stop_running_users(service)
  local detail = 'its service, job ' .. service.id .. ', ended under it'
  for _, id in ipairs(call('SMEMBERS', users_key(service.id) .. ':running')) do
    local user = read_job(id)
    if user.state == 'running' and not user.lost_service then
      write_job(user, {lost_service = detail})
      request_stop(user, 'service', detail)
    end
  end
end

-- One that runs is left to its worker, which waits a little for a further user, and sees whether it has crashed.
local function end_after_last_user(service)
  if service.state == 'running' then
    write_job(service, {users_ended = service.users_ended or now})
  elseif service.state == 'queued' and service.stood_by then
    move(service, 'succeeded', {})
  elseif service.state == 'queued' then
    move(service, 'cancelled', {failure = 'idle', reason = 'all its users have ended'})
  end
end

local function settle_service(service)
  local is_wanted = has_users(service.id)
  if is_wanted or service.state ~= 'running' then write_job(service, {users_ended = false}) end
  if is_wanted and has_ended(service) and outlook_of(service.id) == 'coming' then
    enqueue(service, {tally = false, exit_code = false, retried_after = service.attempt})
    begin_afresh(service)
  elseif not is_wanted and service.had_users then
    end_after_last_user(service)
  end
  write_job(service, {had_users = not has_ended(service) and (is_wanted or service.had_users) and 1 or false})
  if service.state ~= 'running' or service.stop then stop_running_users(service) end
  if service.state == 'queued' then wake_a_worker = true end -- it may have waited for a user that can start
  local has_news, outlook = update_gates(service), outlook_of(service.id)
  if outlook ~= service.outlook then
    write_job(service, {outlook = outlook})
    for _, batch in ipairs(call('SMEMBERS', users_key(service.id) .. ':batches')) do
      add_to_backlog(batch, {'jobs'})
      has_news = true
    end
  end
  if has_news then work_off_backlog() end
end

-- Settling one service can move users of others, and so touch those.
local function settle_services()
  while next(touched_services) do
    local id = next(touched_services)
    touched_services[id] = nil
    local service = read_job(id)
    if service.service and is_published(service.batch) then settle_service(service) end
  end
end
