package ready

import (
	"bytes"
	"hash/crc32"

	"golang.org/x/sys/unix"
)

// maxTrafficBytes has room for some thirty interfaces.
const maxTrafficBytes = 4 << 10

// trafficMeter notices packets that enter a network namespace. A look goes over the loopback interface, and so is not among them.
type trafficMeter struct {
	fd     int
	buffer []byte
	// last sums up the counters.
	last uint32
}

// openTrafficMeter is of the calling thread's namespace.
func openTrafficMeter() (*trafficMeter, error) {
	fd, err := unix.Open("/proc/thread-self/net/dev", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &trafficMeter{fd: fd, buffer: make([]byte, maxTrafficBytes)}, nil
}

func (m *trafficMeter) close() { _ = unix.Close(m.fd) }

// hasMoved reports whether a packet may have come since the last call.
func (m *trafficMeter) hasMoved() bool {
	size, err := unix.Pread(m.fd, m.buffer, 0)
	// The kernel leaves out a line that does not fit.
	const maxLineBytes = 400
	if err != nil || size > len(m.buffer)-maxLineBytes {
		return true
	}
	var sum uint32
	for line := range bytes.Lines(m.buffer[:size]) {
		name, counters, isInterface := bytes.Cut(bytes.TrimLeft(line, " "), []byte(":"))
		if isInterface && string(name) != "lo" {
			receivedBytes, _, _ := bytes.Cut(bytes.TrimLeft(counters, " "), []byte(" "))
			sum = crc32.Update(sum, crc32.IEEETable, receivedBytes)
		}
	}
	moved := sum != m.last
	m.last = sum
	return moved
}
