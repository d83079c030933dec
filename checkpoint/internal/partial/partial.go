// Package partial lets a restore read files of pages while another process is still downloading them.
//
// Beside each such file is a map with a byte for each block, which the downloader sets only after it has
// authenticated and written that block. Readers go by the map alone, so they never read a hole. They ask for
// blocks over a socket, and learn from its end that no more will come.
package partial

import (
	"fmt"
	"net"
	"os"
)

const (
	// BlockBytes divides every page size.
	BlockBytes = 4096
	mapSuffix  = ".arrived"
	socketName = "download.sock"
	// maxReasonBytes bounds what the downloader says as it fails.
	maxReasonBytes = 1024
)

// withSocketAddress goes through a descriptor, since the real path is too long for a socket.
func withSocketAddress(dir string, use func(*net.UnixAddr) error) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), socketName)})
}
