# The functions of a job that starts a server. They go to its prelude, less these comments.
# Each server has a process group of its own, so that all of it can be ended, and nothing of another job.

server_pids=() server_shell= server_idle_s=30 server_port_wait_s=10

# Sleeps without starting a program, which a job that is being stopped may not do.
server_nap() { read -rt "$1" _ <> <(:) || :; }

# What is said without brackets can become the job's reason.
server_says() { printf 'gpuqueue: %s\n' "$1" >&2; }

# Prints the processes that have these ids, are in their groups, or descend from those.
server_processes() {
    local line pid state parent group count=-1 lines
    local -A own=() found=()
    for pid; do own[$pid]=1; done
    for pid in /proc/[0-9]*; do read -r line 2>/dev/null <"$pid/stat" && lines+=("${pid#/proc/} ${line##*) }"); done
    while ((count != ${#own[@]})); do
        count=${#own[@]}
        for line in "${lines[@]}"; do
            pid=${line%% *} line=${line#* } state=${line%% *} line=${line#* }
            parent=${line%% *} line=${line#* } group=${line%% *}
            [[ $state == Z || -z ${own[$pid]-}${own[$parent]-}${own[$group]-} ]] || own[$pid]=1 found[$pid]=1
        done
    done
    echo "${!found[@]}"
}

# Comes before a server's start. If another program had one of these ports, that one would answer the clients.
prepare_server() {
    local port hex deadline=$((SECONDS + server_port_wait_s))
    for port; do
        printf -v hex %04X "$port"
        while grep -qs ":$hex [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6; do
            ((SECONDS < deadline)) || {
                server_says "another program listens at port $port of this node. End it, or give the server another port."
                exit 1
            }
            server_nap 0.2
        done
    done
    server_shell=$BASHPID
    trap stop_servers EXIT
    set -m
}

watch_server() {
    set +m
    server_pids[$1]=$1
}

# A container is watched through its engine's `wait`, which ends when it does.
watch_container() {
    prepare_server
    "$@" >/dev/null 2>&1 &
    watch_server $!
}

# Fails, with its status, if this server has died.
check_server() {
    local status
    ! kill -0 "$1" 2>/dev/null && [[ $BASHPID == "$server_shell" ]] || return 0
    wait "$1" && return
    status=$?
    server_says "the server ended with status $status before its clients were done."
    return "$status"
}

# Runs the script's own wait for its server, and ends the job if that fails or the server dies. --again repeats it.
poll_server() {
    local poll_pid poll_of poll_deadline=
    (
        # The job ends its servers itself. A pattern could match those of another job.
        pkill() { :; }
        killall() { :; }
        wait() { :; }
        kill() { [[ $1 != -0 ]] || builtin kill "$@"; }
        xargs() { [[ " $* " == *" kill "* ]] || command xargs "$@"; }
        fuser() { [[ " $* " == *" -k"* ]] || command fuser "$@"; }
        set +o pipefail
        if [[ $1 == --again ]]; then until "${@:2}"; do sleep 1; done; else "$@"; fi
    ) &
    poll_pid=$!
    while kill -0 "$poll_pid" 2>/dev/null; do
        server_nap 0.1
        for poll_of in "${server_pids[@]}"; do
            check_server "$poll_of" || { set -- $? && kill $(server_processes "$poll_pid") 2>/dev/null; exit "$1"; }
        done
        # One that has ended well may have left a daemon, which gets a moment to answer.
        for poll_of in "${server_pids[@]}"; do kill -0 -- "-$poll_of" 2>/dev/null && continue 2; done
        ((${#server_pids[@]} && SECONDS > ${poll_deadline:=$((SECONDS + 10))})) || continue
        server_says "the server ended while the script waited for it."
        kill $(server_processes "$poll_pid") 2>/dev/null
        exit 1
    done
    wait "$poll_pid" || { set -- $? && server_says "the script's wait for its server failed." && exit "$1"; }
}

# Sends the server a signal, and returns once all of it is gone. After $3 seconds it is killed.
stop_server() {
    # A subshell could not tell the job's own that this end was meant, so it leaves the server to that one.
    [[ ${server_pids[$2]-} && $BASHPID == "$server_shell" ]] || return 0
    check_server "$2" || failed=$?
    remove_server "$@"
}

remove_server() {
    local left name= deadline=$((SECONDS + ${3:-30}))
    unset "server_pids[$2]"
    left=$(server_processes "$2")
    # A program gets the chance to end its own workers. A shell would not pass the signal on.
    read -r name <"/proc/$2/comm"
    if [[ $name != *sh ]] && kill -s "$1" "$2"; then
        while kill -0 "$2" && ((SECONDS < deadline)); do server_nap 0.05; done
    fi
    kill -s "$1" $(server_processes "$2" $left)
    while left=$(server_processes "$2" $left) && [[ $left ]]; do
        ((SECONDS < deadline)) || kill -KILL $left
        server_nap 0.1
    done
    wait "$2"
    return 0
} 2>/dev/null

stop_servers() {
    local pid
    for pid in "${server_pids[@]}"; do remove_server TERM "$pid"; done
}

# Prints the numbers of the processes' sockets.
server_sockets() {
    local pid
    for pid; do readlink "/proc/$pid/fd/"*; done | sed -n 's/^socket:\[\(.*\)\]$/\1/p' | tr '\n' ' '
} 2>/dev/null

# Succeeds if the processes look like a server of kind $1 that awaits requests. They must listen at a port, or at any
# socket if they are known as a server. One that may be none must have no connection to another program either.
server_listens() {
    cat /proc/net/{tcp,tcp6,unix} 2>/dev/null | awk -v kind="$1" -v own=" $(server_sockets "${@:2}") " '
        function port(address) { sub(/.*:/, "", address); return address }
        $4 == "00010000" && index(own, " " $7 " ") && kind ~ /engine|named/ { listens = 1 }
        $4 == "0A" && index(own, " " $10 " ") { listens = 1 }
        $4 == "01" && index(own, " " $10 " ") { ends[port($2), port($3)]; peers[port($3), port($2)] }
        END { for (peer in peers) if (kind == "unsure" && !(peer in ends)) exit 1; exit !listens }'
}

# Prints the hundredths of a second for which the processes, and their children that have ended, have computed.
# Fails if one of them waits for a core or a disk, which is work too.
server_ticks() {
    local pid line ticks=0 states=
    for pid; do
        read -r line <"/proc/$pid/stat" || continue
        set -- ${line##*) }
        states+=$1 ticks=$((ticks + ${12} + ${13} + ${14} + ${15}))
    done
    echo "$ticks"
    [[ $states != *[RD]* ]]
} 2>/dev/null

# Ends a launch that the script leaves running, once it has only listened for a while. Until then it may have work
# to finish, as it could after bash had ended. An engine has none, and never looks idle as it polls for requests.
leave_server() {
    local pids before is_asleep ticks=0 quiet=0 waited=0
    while kill -0 "$1" 2>/dev/null; do
        pids=$(server_processes "$1") before=$ticks is_asleep=1
        ticks=$(server_ticks $pids) || is_asleep=0
        if server_listens "$2" $pids; then
            [[ $2 != engine ]] || break
            quiet=$((is_asleep && ticks >= before && ticks - before < 10 ? quiet + 1 : 0))
        else
            quiet=0
        fi
        ((quiet < server_idle_s)) || break
        ((++waited != 60)) ||
            echo "[gpuqueue: the clients are done, but a launch is still at work. If it never ends, let the script kill it.]" >&2
        server_nap 1
    done
    stop_server TERM "$1"
}
