#!/bin/busybox sh
# A guest's first process: sets up what a server would have, runs /job, and powers off.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/tmp
mkdir -p /proc /sys /dev /tmp /etc
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
hostname guest
ip link set lo up
echo "Linux $(uname -rm)"

if grep -q preempt=full /proc/cmdline && ! dmesg | grep -q 'Dynamic Preempt: full'; then
    echo "this kernel ignored preempt=full"
else
    # Through a pipe, so that nothing takes the console for a terminal.
    { sh /job; echo "guest exit status $?"; } 2>&1 </dev/null | sed '/^guest exit status/q'
fi
poweroff -f
