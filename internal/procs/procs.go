// Package procs keeps the daemon's goroutines on one thread while it only forwards.
// A call passes through five goroutines. With an idle core at hand, Go wakes
// another thread at each step, which costs more than the work that the call needs.
//
// No job has to announce itself. The daemon is busy when it has used more CPU time than its calls explain.
package procs

import (
	"context"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A shorter sampleInterval shows in an idle daemon's CPU time.
	sampleInterval = 150 * time.Millisecond
	// In one interval, the daemon's timers take less than idleAllowance, and each call that it forwards less than callAllowance.
	idleAllowance = 15 * time.Millisecond
	callAllowance = time.Millisecond
	// maxAllowance is all that one thread can give, whatever the work.
	maxAllowance = sampleInterval * 9 / 10
	// holdTime spans the waits for CRIU or the disk in the middle of a job.
	holdTime = 2 * time.Second
)

// Epoch is where the daemon's periodic timers count from, so that they fire together. Waking costs more than most of them do.
var Epoch = time.Now()

// sample is of totals since the daemon began.
type sample struct {
	cpuTime time.Duration
	calls   int64
}

func (s sample) isBusySince(before sample) bool {
	return s.cpuTime-before.cpuTime > min(idleAllowance+time.Duration(s.calls-before.calls)*callAllowance, maxAllowance)
}

// Govern sets GOMAXPROCS until ctx ends, unless the operator has. calls counts those that the daemon has served.
func Govern(ctx context.Context, calls func() int64) {
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	runtime.GOMAXPROCS(1)
	var before sample
	// busyUntil is zero while there is one thread.
	var busyUntil time.Time
	for {
		now := sample{cpuTime: cpuTime(), calls: calls()}
		if now.isBusySince(before) {
			if busyUntil.IsZero() {
				runtime.SetDefaultGOMAXPROCS()
			}
			busyUntil = time.Now().Add(holdTime)
		} else if !busyUntil.IsZero() && time.Now().After(busyUntil) {
			runtime.GOMAXPROCS(1)
			busyUntil = time.Time{}
		}
		before = now
		select {
		case <-ctx.Done():
			return
		case <-time.After(sampleInterval - time.Since(Epoch)%sampleInterval):
		}
	}
}

func cpuTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every kernel has this clock.
	return time.Duration(used.Nano())
}
