package systemd

import (
	_ "embed" // The units are those that the packages have.
	"strings"
)

var (
	//go:embed cri-shim.service
	serviceUnit string
	//go:embed cri-shim.socket
	socketUnit string
)

// Units returns the text of the unit files, for a cri-shim at the path binary.
func Units(binary string) (service, socket string) {
	return strings.ReplaceAll(serviceUnit, "/usr/bin/cri-shim", binary), socketUnit
}
