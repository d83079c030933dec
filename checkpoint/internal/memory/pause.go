package memory

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// attachTimeout ends the wait for ptrace, which waits for an exec, which may be waiting for a page.
const attachTimeout = time.Second

// pause stops one thread when its present system call returns. It uses ptrace because the program cannot
// notice that, as it could a SIGSTOP, and because the kernel ends it if the page server dies.
//
// Each pause has a tracer thread of its own: ending the tracer is the only way to let go of a thread that has not stopped yet.
type pause struct {
	ended chan struct{}
	// tracer is zero if the tracer has not answered.
	tracer int
}

// pauseThread does nothing if the node forbids ptrace or a debugger is attached. A pause only saves memory.
func pauseThread(tid int) *pause {
	p := &pause{ended: make(chan struct{})}
	attached := make(chan int, 1)
	trace := func() error {
		err := unix.PtraceSeize(tid)
		if err == nil {
			err = unix.PtraceInterrupt(tid)
		}
		attached <- unix.Gettid()
		<-p.ended
		return err
	}
	go func() { _ = thread.Run(trace) }()
	select {
	case p.tracer = <-attached:
	case <-time.After(attachTimeout):
	}
	return p
}

// end returns when the thread can be paused again.
func (p *pause) end() {
	close(p.ended)
	for p.tracer != 0 && unix.Tgkill(os.Getpid(), p.tracer, 0) == nil {
		time.Sleep(50 * time.Microsecond)
	}
}
