package repair

import (
	"time"

	"golang.org/x/sys/unix"
)

// rawClockLead is how far CLOCK_MONOTONIC_RAW is ahead of CLOCK_MONOTONIC, which NTP slews. It differs from node to node, by up to minutes.
func rawClockLead() time.Duration {
	var raw, monotonic unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &raw) // Both clocks always exist.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic)
	return time.Duration(raw.Nano() - monotonic.Nano())
}

// RawClockShortfall is how far CLOCK_MONOTONIC must move on, so that CLOCK_MONOTONIC_RAW does not
// go back on this node. A time namespace has one offset for both.
func (l List) RawClockShortfall() time.Duration {
	if l.RawClockLead == nil {
		return 0
	}
	return max(*l.RawClockLead-rawClockLead(), 0)
}
