// Package procs keeps the daemon's goroutines on one thread while it only forwards.
// A call passes through five goroutines. With an idle core at hand, Go wakes
// another thread at each step, which costs more than the work that the call needs.
package procs

import (
	"os"
	"runtime"
	"sync"
)

var state struct {
	sync.Mutex
	narrow bool
	jobs   int
}

// Narrow starts that, unless the operator has set GOMAXPROCS.
func Narrow() { change(func() { state.narrow = os.Getenv("GOMAXPROCS") == "" }) }

// Widen lets a job that computes, or blocks in the kernel, use every core until it calls done.
func Widen() (done func()) {
	change(func() { state.jobs++ })
	return func() { change(func() { state.jobs-- }) }
}

func change(fn func()) {
	state.Lock()
	defer state.Unlock()
	if fn(); !state.narrow {
		return
	}
	if state.jobs == 0 {
		runtime.GOMAXPROCS(1)
	} else {
		runtime.SetDefaultGOMAXPROCS()
	}
}
