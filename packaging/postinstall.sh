#!/bin/sh
# An upgrade restarts cri-shim, if it runs. containerd and kubelet are left alone.
if [ -d /run/systemd/system ] && [ "$1" != abort-remove ]; then
	systemctl daemon-reload
	systemctl try-restart cri-shim.service
fi
