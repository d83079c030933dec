#!/usr/bin/env bash
# Boots the guest, runs a shell script in it as root, and exits as that did.
#
#   boot.sh SCRIPT [QEMU-ARGUMENT...]
#
# The script finds test/lists, the tools in GUEST_TOOLS and the files of bin/ in
# GUEST_FILES under /payload. If it reboots the guest it is run again, with the
# disk as it was. The guest has no network.
set -euo pipefail

script=$1
shift
repo=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d /var/tmp/cri-shim-guest-XXXXXX)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work"/payload/{tools,bin}
for tool in $GUEST_TOOLS; do
	cp -a "$CRI_SHIM_TOOLS/$tool" "$work/payload/tools/"
done
for file in cri-shim $GUEST_FILES; do
	cp -a "$repo/bin/$file" "$work/payload/bin/"
done
cp -a "$repo/test/lists" "$work/payload/"
printf '%s\n' "$script" >"$work/payload/script"
cat >"$work/payload/run" <<'RUN'
#!/bin/sh
export CRI_SHIM_GUEST=1 CRI_SHIM_TOOLS=/payload/tools CRI_SHIM_BINARY=/payload/bin/cri-shim TMPDIR=/var/tmp
sh -e /payload/script
echo "guest exit code $?"
sleep 1
systemctl poweroff --force --force
RUN
chmod +x "$work/payload/run"
mke2fs -q -t ext4 -L payload -d "$work/payload" "$work/payload.img" 3G >/dev/null
rm -r "$work/payload"

# With a thread per CPU, QEMU 7.2 now and then panics a kernel that patches its own code.
[ $# -gt 0 ] || set -- -smp 2 -m 4G
: >"$work/output"
TMPDIR=$work timeout "${GUEST_TIMEOUT:-90m}" qemu-system-x86_64 -machine q35 -accel tcg,thread=single -cpu Nehalem -nic none -display none "$@" \
	-kernel "$CRI_SHIM_TOOLS/guest/vmlinuz" -append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off panic=1 systemd.default_device_timeout_sec=900' \
	-drive "file=$CRI_SHIM_TOOLS/guest/root.img,format=raw,if=none,id=root,snapshot=on" -device nvme,drive=root,serial=root \
	-drive "file=$work/payload.img,format=raw,if=virtio,readonly=on" -device virtio-rng-pci \
	-serial "file:$work/console" -serial "file:$work/output" </dev/null &
guest=$!
trap 'kill $guest 2>/dev/null || true; rm -rf "$work"' EXIT
tail -n +1 -f --pid $guest "$work/output" | stdbuf -oL tr -d '\r'

if ! grep -q '^guest exit code 0' "$work/output"; then
	echo "the guest failed; its console ends:"
	tail -n 20 "$work/console"
	exit 1
fi
