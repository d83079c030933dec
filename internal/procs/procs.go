// Package procs keeps the daemon's goroutines on one thread while it only forwards.
// A call passes through five goroutines. With an idle core at hand, Go wakes
// another thread at each step, which costs more than the work that the call needs.
package procs

import (
	"os"
	"runtime"
	"sync"
)

// state belongs to the process, as GOMAXPROCS does.
var state struct {
	mu sync.Mutex
	// enabled is false in the wrapper and the commands, which leave GOMAXPROCS alone.
	enabled bool
	// heavyJobs counts the jobs that need every core.
	heavyJobs int
}

// UseOneCoreWhenIdle sets GOMAXPROCS to 1 whenever no heavy job runs, unless the operator has set it.
func UseOneCoreWhenIdle() {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.enabled = os.Getenv("GOMAXPROCS") == ""
	setMaxProcs()
}

// UseAllCores lets a job that computes, or blocks in the kernel, use every core until it calls done.
func UseAllCores() (done func()) {
	addHeavyJobs(1)
	return func() { addHeavyJobs(-1) }
}

func addHeavyJobs(count int) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.heavyJobs += count
	setMaxProcs()
}

func setMaxProcs() {
	if !state.enabled {
		return
	}
	if state.heavyJobs == 0 {
		runtime.GOMAXPROCS(1)
	} else {
		runtime.SetDefaultGOMAXPROCS()
	}
}
