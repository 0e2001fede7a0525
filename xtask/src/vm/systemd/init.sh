#!/bin/busybox sh
# Moves the system to a file system of its own, and hands over to systemd.
/bin/busybox --install -s /bin
mkdir /new
mount -t tmpfs -o mode=755 tmpfs /new
cp -a /system/. /new
cd /new
mkdir -p proc sys dev run tmp etc home root var/lib var/log var/tmp
chroot . /bin/busybox --install -s /bin
echo guest > etc/hostname
echo ID=debian > etc/os-release
echo root:x:0:0::/root:/bin/sh > etc/passwd
echo root:x:0: > etc/group
echo 0123456789abcdef0123456789abcdef > etc/machine-id
exec switch_root /new /lib/systemd/systemd --unit=night.service --show-status=no
