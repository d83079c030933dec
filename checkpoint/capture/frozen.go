package capture

import (
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/runtime"
)

// freezeTimes has the cgroups that checkpoints have frozen and not yet thawed. The freezer itself
// would not tell: during a dump CRIU thaws the cgroup, and keeps the processes stopped with ptrace.
type freezeTimes struct {
	mu    sync.Mutex
	since map[runtime.Cgroup]time.Time
}

func (f *freezeTimes) record(since time.Time, cgroups ...runtime.Cgroup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, cgroup := range cgroups {
		f.since[cgroup] = since
	}
}

func (f *freezeTimes) forget(cgroups ...runtime.Cgroup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, cgroup := range cgroups {
		delete(f.since, cgroup)
	}
}

func (f *freezeTimes) longestSeconds() float64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	var longest time.Duration
	for _, since := range f.since {
		longest = max(longest, time.Since(since))
	}
	return longest.Seconds()
}
