#!/bin/bash
# Usage: container.sh DIR
# Boots systemd as PID 1 of a container with no network but its own loopback. It sees this machine's
# /usr, /etc and package database through overlays that keep all changes in memory, and nothing
# else. DIR is an empty directory, used as a mount point. SIGTERM ends the container.
set -euo pipefail

# Runs as the first process of new namespaces, so no mount or process outlives it.
boot() {
	local root=$1/root dir name

	mount -t tmpfs tmpfs "$1"
	mount -t tmpfs tmpfs /run
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir "$root"
	for dir in usr etc var/lib/dpkg; do
		mkdir -p "$root/$dir" "$1/upper/$dir" "$1/work/$dir"
		mount -t overlay overlay \
			-o "lowerdir=/$dir,upperdir=$1/upper/$dir,workdir=$1/work/$dir" "$root/$dir"
	done
	for name in bin sbin lib lib64; do
		[ ! -e "/$name" ] || ln -s "usr/$name" "$root/$name"
	done
	mkdir -p "$root"/{home,root,opt,var/log,var/cache}

	# A new machine: none of this one's identity, enabled services or usnicd settings.
	rm -rf "$root"/etc/{fstab,crypttab,usnic,rc?.d/*,systemd/{system,user}/*} \
		"$root/usr/sbin/policy-rc.d"
	systemd-id128 new >"$root/etc/machine-id"
	# These would act on the kernel, which is shared.
	for name in binfmt modules-load random-seed repart sysctl; do
		ln -s /dev/null "$root/etc/systemd/system/systemd-$name.service"
	done

	exec systemd-nspawn --quiet --directory="$root" --machine=usnicd-test --private-network \
		--capability=CAP_BPF --system-call-filter=bpf \
		--register=no --keep-unit --settings=no --link-journal=no --resolv-conf=off \
		--timezone=off --console=read-only --boot systemd.unit=multi-user.target
}

if [ "$1" = --boot ]; then
	umask 022
	boot "$2"
fi

hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
cgroup=$(mktemp -d "$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/usnicd-test-XXXXXX")
chmod 755 "$cgroup"

clean_up() {
	jobs -pr | xargs -r kill -KILL
	wait
	while grep -q 'populated 1' "$cgroup/cgroup.events"; do
		sleep 0.05
	done
	find "$cgroup" -depth -type d -delete
}
trap clean_up EXIT
trap exit TERM INT

(
	echo "$BASHPID" >"$cgroup/cgroup.procs"
	exec unshare --mount --cgroup --pid --fork --kill-child --mount-proc "$0" --boot "$1"
) &
wait
