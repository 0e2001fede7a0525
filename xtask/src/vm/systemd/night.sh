#!/bin/sh
# What a user does in the evening and in the morning, with the night in between.

night() {
    set -e
    systemctl --version | head -1
    # The service takes its orders from here.
    mkfifo /run/api.orders
    exec 3<>/run/api.orders
    systemctl start api
    echo open 5000 >&3
    systemctl enable --now memleak-record@api memleak-trend.timer
    first=$(main_pid)
    until_true "the recorder to attach" is_tracing
    echo creep >&3

    until_true "a restart" has_restarted
    until_true "the kill to be recorded" has_recorded_the_kill
    until_true "the recorder to attach again" is_tracing
    sleep 10
    systemctl stop memleak-record@api
    test "$(systemctl show --value -p Result memleak-record@api)" = success
    find /var/lib/memleak -name '*.json.gz' | sort > /tmp/snapshots
    cat /tmp/snapshots

    echo "At 90% of the limit:"
    xargs -n1 memleak report --format json < /tmp/snapshots | grep '"exit":null' |
        grep '"type":"gateway::Session"' | grep -oE '"limit":\{"of":"cgroup"[^}]*"free_bytes":[1-3]?[0-9]{1,6}\}'

    echo "In the morning:"
    if systemctl start memleak-trend; then return 1; fi
    test "$(systemctl show --value -p ExecMainStatus memleak-trend)" = 1
    journalctl --sync
    journalctl -o cat -t memleak > /tmp/journal
    sed '/^  Verdict/q' /tmp/journal > /tmp/lead
    grep -q "(PID $first) was killed by the kernel's out-of-memory killer" /tmp/lead
    grep -q "gateway::Session" /tmp/lead
    grep -q "allocated in gateway::" /tmp/lead
}

main_pid() { systemctl show --value -p MainPID api; }
has_restarted() { now=$(main_pid); test "$now" != 0 && test "$now" != "$first"; }
# The recorder is silent, but has this thread only while it traces.
is_tracing() {
    grep -qs ticks /proc/"$(systemctl show --value -p MainPID memleak-record@api)"/task/*/comm
}
has_recorded_the_kill() {
    memleak report /var/lib/memleak 2>/dev/null | grep -q "out-of-memory killer"
}

until_true() {
    what=$1
    shift
    echo "Waiting for $what"
    for _ in $(seq 300); do
        if "$@"; then return; fi
        systemctl is-active --quiet memleak-record@api || break
        sleep 3
    done
    echo "gave up waiting for $what"
    return 1
}

(night)
status=$?
journalctl -o cat -u api -u 'memleak-*' --no-pager
echo "guest exit status $status"
sleep 1
poweroff -f
