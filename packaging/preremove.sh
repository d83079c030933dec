#!/bin/sh
set -e
# For a removal, as opposed to an upgrade, dpkg says "remove" and rpm says 0.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0
/usr/bin/cri-shim check-removal
if [ -d /run/systemd/system ]; then
	systemctl disable --now cri-shim.socket cri-shim.service
fi
