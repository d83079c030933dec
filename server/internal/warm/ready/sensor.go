package ready

import (
	"net/netip"
	"slices"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// Sensor tells, for a few system calls, whether a look could find something new. A look costs a thread, a connection and
// perhaps a request, which is too much for every pod at every poll. When in doubt it says yes. It is for one goroutine.
type Sensor struct {
	prober *Prober
	// Each of these is nil if it could not be opened. They keep the pod's network namespace alive.
	sockets *socketTable
	traffic *trafficMeter
	// requests ask for a listener on port, at each of the prober's addresses.
	port     uint16
	requests [][]byte
}

// OpenSensor returns one that must be closed.
func (p *Prober) OpenSensor() *Sensor {
	s := &Sensor{prober: p}
	if p.signal.IsFile() {
		return s
	}
	_ = thread.Join(p.namespace, func() error {
		s.sockets, _ = openSocketTable()
		// On the host network the pod's clients cannot be told from the node's, and some use the loopback interface.
		if p.namespace != "" {
			s.traffic, _ = openTrafficMeter()
		}
		return nil
	})
	return s
}

// Close releases the pod's network namespace.
func (s *Sensor) Close() {
	if s.sockets != nil {
		s.sockets.close()
	}
	if s.traffic != nil {
		s.traffic.close()
	}
}

// MayListen reports whether something may listen on the port that a look has tried.
// It misses a listener that is bound to a device or reached through NAT.
func (s *Sensor) MayListen(seen Result) bool {
	if seen.port == 0 {
		return false
	}
	if s.sockets == nil {
		return true
	}
	if seen.port != s.port {
		s.port = seen.port
		s.requests = nil
		for _, address := range s.prober.addresses {
			s.requests = append(s.requests, listenerRequest(netip.AddrPortFrom(address, s.port), 0))
		}
	}
	return slices.ContainsFunc(s.requests, func(request []byte) bool {
		listens, err := s.sockets.hasListener(request)
		return listens || err != nil
	})
}

// MayHaveTraffic reports whether anything may have reached the pod from outside since the last call.
func (s *Sensor) MayHaveTraffic() bool {
	return s.traffic == nil || s.traffic.hasMoved()
}
