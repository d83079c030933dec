package warm

import (
	"time"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

// A warm start counts as slower only if it loses both this time and this share of the cold one's. Less is the node's noise.
const (
	minLostTime  = 100 * time.Millisecond
	minLostShare = 0.25
)

// coldStartTime runs from the start of the first saved container until the pod had given its signal and begun its last.
// The init containers before that run in a clone too. A signal is seen late and never early, so any error favours the warm start.
func coldStartTime(pod *podstate.Pod, savedIDs []string, signalled time.Time) time.Duration {
	first, last := signalled, signalled
	for _, id := range savedIDs {
		c := pod.ByID(id)
		if c == nil {
			return 0
		}
		if c.Attempt.Began.Before(first) {
			first = c.Attempt.Began
		}
		if c.Attempt.Began.After(last) {
			last = c.Attempt.Began
		}
	}
	return last.Sub(first)
}

// warmStartTime adds up the restores. It leaves out kubelet's pauses between them, as for an image pull, which are not the checkpoint's doing.
func warmStartTime(pod *podstate.Pod) (total time.Duration) {
	for _, c := range pod.All() {
		total += c.RestoreTime
	}
	return total
}

// isSlower takes a cold time of zero for an unknown one.
func isSlower(warm, cold time.Duration) bool {
	lost := warm - cold
	return cold > 0 && lost >= minLostTime && lost.Seconds() >= minLostShare*cold.Seconds()
}

// noteIfSlow is for the start that made the pod warm.
func (st *start) noteIfSlow() {
	warm := warmStartTime(st.state)
	if st.lease == nil || !isSlower(warm, st.lease.ColdStart) {
		return
	}
	_ = st.update(func(pod *podstate.Pod) error { // The start matters more.
		pod.NotifySlowStart(podstate.SlowStart{Warm: warm, Cold: st.lease.ColdStart})
		return nil
	})
}
