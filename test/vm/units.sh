# Runs inside the guest, once for each of its three boots. See boot.sh.
phase=$(cat /var/lib/phase 2>/dev/null || echo install)
export CRI_SHIM_BINARY=/usr/bin/cri-shim CRI_SHIM_UNITS=1

run() { /payload/bin/units.test -test.v -test.run "$(/payload/lists/pattern.sh "units-$phase")"; }
next() { echo "$1" >/var/lib/phase && sync; }

case $phase in
install)
	tools="Environment=PATH=/payload/tools/containerd-2.4:/payload/tools/runc:/payload/tools/criu:/usr/sbin:/usr/bin"
	mkdir -p /etc/systemd/system/cri-shim.service.d
	printf '[Unit]\nRequiresMountsFor=/payload\n[Service]\n%s\n' "$tools" >/etc/systemd/system/cri-shim.service.d/tools.conf
	cat >/etc/systemd/system/containerd.service <<-UNIT
		[Unit]
		RequiresMountsFor=/payload
		[Service]
		Type=notify
		ExecStart=/payload/tools/containerd-2.4/containerd --config /var/lib/node/config.toml
		$tools
		Delegate=yes
		KillMode=process
		[Install]
		WantedBy=multi-user.target
	UNIT
	dpkg -i /payload/bin/cri-shim.deb
	systemd-analyze verify cri-shim.service cri-shim.socket
	systemctl enable containerd cri-shim
	run
	next reboot
	systemctl reboot
	sleep 600
	;;
reboot)
	systemctl is-enabled cri-shim
	next power-cut
	run
	echo "the power was not cut"
	exit 1
	;;
power-cut)
	run
	;;
esac
