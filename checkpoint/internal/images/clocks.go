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

// Clocks are what a time namespace's clocks read when it was saved. CRIU makes one that goes on from there.
type Clocks struct {
	Image     string        `json:"image"`
	Monotonic time.Duration `json:"monotonic"`
	Boottime  time.Duration `json:"boottime"`
}

// Clocks returns those of each saved time namespace.
func (s *Set) Clocks() (all []Clocks, _ error) {
	names, err := fs.Glob(os.DirFS(s.dir), "timens-*.img")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		entry, err := readOne[timens.TimensEntry](s.dir, name, "TIMENS")
		if err != nil {
			return nil, err
		}
		if max(entry.GetMonotonic().GetTvSec(), entry.GetBoottime().GetTvSec()) > uint64(maxUptime/time.Second) {
			return nil, fmt.Errorf("CRIU image %s has a clock that is over 100 years old", name)
		}
		all = append(all, Clocks{Image: name, Monotonic: duration(entry.GetMonotonic()), Boottime: duration(entry.GetBoottime())})
	}
	return all, nil
}

// WriteAdvanced replaces the image in dir with one whose clocks have moved on by that much since they were saved.
func (c Clocks) WriteAdvanced(dir string, monotonic, boottime time.Duration) error {
	return write(dir, c.Image, "TIMENS", &timens.TimensEntry{Monotonic: later(c.Monotonic, monotonic), Boottime: later(c.Boottime, boottime)})
}

func duration(t *timens.Timespec) time.Duration {
	return time.Duration(t.GetTvSec())*time.Second + time.Duration(t.GetTvNsec())
}

func later(reading, by time.Duration) *timens.Timespec {
	sum := reading + min(by, maxUptime)
	return &timens.Timespec{TvSec: new(uint64(sum / time.Second)), TvNsec: new(uint64(sum % time.Second))}
}
