package images

import (
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/timens"
)

// maxUptime keeps the sums within a Duration, and within what the kernel allows a time namespace.
const maxUptime = 100 * 365 * 24 * time.Hour

// eachClocks visits what the processes' clocks read when they were saved. CRIU gives them a time namespace that goes on from there.
func eachClocks(dir string, visit func(name string, clocks *timens.TimensEntry) error) error {
	names, err := fs.Glob(os.DirFS(dir), "timens-*.img")
	if err != nil {
		return err
	}
	for _, name := range names {
		clocks, err := readOne[timens.TimensEntry](dir, name, "TIMENS")
		if err != nil {
			return err
		}
		if max(clocks.GetMonotonic().GetTvSec(), clocks.GetBoottime().GetTvSec()) > uint64(maxUptime/time.Second) {
			return fmt.Errorf("CRIU image %s has a clock that is over 100 years old", name)
		}
		if err := visit(name, clocks); err != nil {
			return err
		}
	}
	return nil
}

func duration(t *timens.Timespec) time.Duration {
	return time.Duration(t.GetTvSec())*time.Second + time.Duration(t.GetTvNsec())
}

func later(t *timens.Timespec, by time.Duration) *timens.Timespec {
	sum := duration(t) + min(by, maxUptime)
	return &timens.Timespec{TvSec: new(uint64(sum / time.Second)), TvNsec: new(uint64(sum % time.Second))}
}

// AdvanceClocks moves CLOCK_MONOTONIC and CLOCK_BOOTTIME on.
func AdvanceClocks(dir string, monotonic, boottime time.Duration) error {
	return eachClocks(dir, func(name string, clocks *timens.TimensEntry) error {
		clocks.Monotonic = later(clocks.GetMonotonic(), monotonic)
		clocks.Boottime = later(clocks.GetBoottime(), boottime)
		return write(dir, name, "TIMENS", clocks)
	})
}

// Uptime returns the most that either clock read.
func (s *Set) Uptime() (uptime time.Duration, _ error) {
	err := eachClocks(s.dir, func(_ string, clocks *timens.TimensEntry) error {
		uptime = max(uptime, duration(clocks.GetMonotonic()), duration(clocks.GetBoottime()))
		return nil
	})
	return uptime, err
}
