package images

import (
	"slices"
	"time"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/timerfd"
	"golang.org/x/sys/unix"
)

// RearmTimers corrects the timerfds, given how long ago they were saved.
func (s *Set) RearmTimers(age time.Duration) {
	for _, f := range s.files {
		if timer := f.GetTfd(); timer != nil {
			rearm(timer, age)
		}
	}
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
