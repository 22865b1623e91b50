#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the guest: makes the host's files its root, read-only, and runs a shell on the console
# that tests/support/guest.py drives. /run/jobs is a directory of the host's, and is writable.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp TERM=dumb
/bin/busybox --install -s /bin
trap 'reboot -f' EXIT

mount_9p() {
	mkdir -p "$2"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

mkdir /proc
mount -t proc proc /proc
while read -r module; do
	insmod "$module"
done </modules/order

mount_9p root /host ro,cache=loose
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t tracefs tracefs /host/sys/kernel/tracing
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/tmp
mount -t tmpfs tmpfs /host/run
mount_9p jobs /host/run/jobs cache=none

ulimit -l unlimited
exec 3<>/host/dev/hvc0
stty raw -echo <&3
echo booted >&3
chroot /host /bin/bash <&3 >/host/run/jobs/shell 2>&1
