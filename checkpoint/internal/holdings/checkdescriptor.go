package holdings

import (
	"fmt"
	"math"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// askToPrepare is the remedy for what package restrict keeps out.
const askToPrepare = `start the pod with the annotation cri-shim/warm-start (even "manual" keeps it out), in a namespace that warm-start-namespace lists`

func refuseIOURing(p *Process) error {
	return p.Refuse("has an io_uring, which CRIU cannot save", askToPrepare+", and do not ask for it with UV_USE_IO_URING or a seccomp profile")
}

// checkAnonymous accepts only the kinds of descriptor that CRIU knows.
func checkAnonymous(d Descriptor, kind string) error {
	switch kind {
	case "eventpoll", "signalfd", "timerfd", "pidfd", "fanotify", "bpf-map":
		return nil
	case "eventfd":
		return checkEventCounter(d)
	case "inotify":
		return checkInotify(d)
	case "io_uring":
		return refuseIOURing(d.Process)
	}
	return d.Process.Refuse(fmt.Sprintf("has a descriptor of the kind %q, which CRIU cannot save", kind), "turn off the profiler or other feature that opens it")
}

// checkEventCounter refuses what CRIU would restore as a plain counter of 32 bits.
func checkEventCounter(d Descriptor) error {
	info, err := d.Info()
	if info.Number("eventfd-semaphore", 10) != 0 {
		return d.Process.Refuse("has an eventfd in semaphore mode, which CRIU would restore as a counter", "close it first, or use a pipe")
	}
	if info.Number("eventfd-count", 16) > math.MaxUint32 {
		return d.Process.refuseForNow("has an eventfd whose count needs over 32 bits, which CRIU would cut short", "read it first")
	}
	return err
}

func checkInotify(d Descriptor) error {
	watches, err := d.Watches()
	if err != nil {
		return err
	}
	for _, watch := range watches {
		if watch.mask&unix.IN_ONESHOT != 0 {
			return d.Process.refuseForNow("has an inotify watch with IN_ONESHOT, which CRIU would restore as a lasting one", "watch without that flag")
		}
	}
	unread, err := d.unreadBytes()
	if unread > 0 {
		return d.Process.refuseForNow("has not read its inotify events, which a clone would never get", "have it read them, or turn off its file watching")
	}
	return err
}

func (d Descriptor) unreadBytes() (count int, _ error) {
	err := d.Borrow(func(fd int) error {
		count, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) // A terminal that was hung up has none.
		return nil
	})
	return count, err
}

var threadFile = regexp.MustCompile(`^/proc/(\d+)/task/(\d+)(/|$)`)

// checkProcFile refuses a thread's files, because CRIU opens files before it makes threads.
func checkProcFile(d Descriptor) error {
	match := threadFile.FindStringSubmatch(d.Target)
	if match == nil || match[1] == match[2] {
		return nil
	}
	return d.Process.refuseForNow(fmt.Sprintf("has %q open, and CRIU cannot open a thread's file in /proc again", d.Target), "have it close the file after each read")
}

// Major device numbers, from the kernel's devices.txt.
const (
	memoryMajor        = 1
	terminalMajor      = 5
	firstPtySlaveMajor = 136
	lastPtySlaveMajor  = 143
)

func checkDevice(d Descriptor, stat *unix.Stat_t) error {
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return nil
	}
	major := unix.Major(stat.Rdev)
	isPtySlave := major >= firstPtySlaveMajor && major <= lastPtySlaveMajor
	if kind == unix.S_IFCHR && (major == memoryMajor || major == terminalMajor || isPtySlave || d.Target == "/dev/net/tun") {
		return nil
	}
	return d.Process.Refuse(fmt.Sprintf("has the device %q open, which CRIU cannot save", d.Target), "close it first")
}

func (h *Holdings) checkMessageQueues() error {
	queues, _ := os.ReadDir(h.inContainer("/dev/mqueue")) // It need not be mounted.
	if len(queues) == 0 {
		return nil
	}
	return fault.New(codes.FailedPrecondition, "CRIU cannot save the POSIX message queue %q; remove it, or use a SysV queue or a socket", queues[0].Name())
}
