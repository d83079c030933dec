package images

import (
	"slices"
	"time"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/timerfd"
	"golang.org/x/sys/unix"
)

// Elapsed is the time since a checkpoint was taken, which CLOCK_BOOTTIME always counts.
type Elapsed struct {
	Age time.Duration
	// OnMonotonic says that CLOCK_MONOTONIC counts it too.
	OnMonotonic bool
}

// shorten takes the elapsed time off what remains of a timer, if it is armed and its clock counts that time.
func (e Elapsed) shorten(clock uint32, seconds, nanoseconds *uint64) {
	counts := clock == unix.CLOCK_BOOTTIME || clock == unix.CLOCK_BOOTTIME_ALARM || clock == unix.CLOCK_MONOTONIC && e.OnMonotonic
	if !counts || e.Age <= 0 || *seconds == 0 && *nanoseconds == 0 {
		return
	}
	due := time.Unix(int64(*seconds), int64(*nanoseconds)).Add(-e.Age)
	if !due.After(time.Unix(0, 0)) {
		due = time.Unix(0, 1) // Zero would disarm it.
	}
	*seconds = uint64(due.Unix())
	*nanoseconds = uint64(due.Nanosecond())
}

// RearmTimers corrects the timerfds and the POSIX timers for the elapsed time.
func (s *Set) RearmTimers(elapsed Elapsed) error {
	for _, f := range s.files {
		if timer := f.GetTfd(); timer != nil {
			elapsed.shorten(timer.GetClockid(), timer.Vsec, timer.Vnsec)
			rearm(timer, elapsed.Age)
		}
	}
	for _, process := range s.tree {
		entry, err := readOne[core.CoreEntry](s.dir, coreImage(process.GetPid()), "CORE")
		if err != nil {
			return err
		}
		timers := entry.GetTc().GetTimers().GetPosix()
		if len(timers) == 0 {
			continue
		}
		for _, timer := range timers {
			elapsed.shorten(timer.GetClockId(), timer.Vsec, timer.Vnsec)
		}
		if err := write(s.dir, coreImage(process.GetPid()), "CORE", entry); err != nil {
			return err
		}
	}
	return nil
}

func rearm(timer *timerfd.TimerfdEntry, age time.Duration) {
	isArmed := timer.GetVsec() != 0 || timer.GetVnsec() != 0
	isAbsolute := timer.GetSettimeFlags()&unix.TFD_TIMER_ABSTIME != 0
	isWallClock := timer.GetClockid() == unix.CLOCK_REALTIME || timer.GetClockid() == unix.CLOCK_REALTIME_ALARM
	// Such a timer is set far ahead, to hear of changes to the clock. That needs its flags.
	if isArmed && timer.GetSettimeFlags()&unix.TFD_TIMER_CANCEL_ON_SET != 0 && timer.GetVsec() > uint64(age.Seconds())+1 {
		timer.Vsec = new(timer.GetVsec() - uint64(max(age.Seconds(), 0)))
		return
	}
	// The image has the time that remains. CRIU makes that absolute by adding the clock's whole
	// seconds, so a timer would fire up to a second early, and one that is disarmed at once.
	timer.SettimeFlags = new(uint32(0))

	switch {
	case !isArmed && timer.GetTicks() > 0:
		// The kernel arms a periodic timer again only when its tick is read, which a frozen process cannot do.
		timer.Vsec = timer.Isec
		timer.Vnsec = timer.Insec
	case isArmed && isAbsolute && isWallClock:
		// The wall clock has gone on meanwhile.
		due := time.Unix(int64(timer.GetVsec()), int64(timer.GetVnsec())).Add(-age)
		if !due.After(time.Unix(0, 0)) {
			due = time.Unix(0, 1)
		}
		timer.Vsec = new(uint64(due.Unix()))
		timer.Vnsec = new(uint64(due.Nanosecond()))
	}
}

// aimTimers corrects the POSIX timers that signal a process's main thread. CRIU saves
// whatever was in its own memory as that thread's ID.
func aimTimers(task *core.TaskCoreEntry, pid uint32, threads []uint32) {
	for _, timer := range task.GetTimers().GetPosix() {
		if timer.NotifyThreadId != nil && !slices.Contains(threads, uint32(timer.GetNotifyThreadId())) {
			timer.NotifyThreadId = new(int32(pid))
		}
	}
}
