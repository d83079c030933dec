package autocapture

import (
	"slices"
	"time"

	"github.com/cri-shim/cri-shim/server/internal/ready"
)

const (
	// The pod's owner is told what is seen instead of the signal: soon if that looks like a mistake, and otherwise later.
	mistakeNoticeDelay = 5 * time.Second
	waitingNoticeDelay = 2 * time.Minute
	// maxSignalNotices allows for a pod in which one mistake hides the next.
	maxSignalNotices = 8
)

// noticeTimer says when the pod's owner is to hear of a look's result. Each is told once.
type noticeTimer struct {
	// detail has been seen without a change from since on.
	detail string
	since  time.Time
	// lastTold is the start of the watch until something has been told.
	lastTold time.Time
	told     []string
	count    int
}

// noteNewContainer lets a notice be repeated, since that container's log has none.
func (n *noticeTimer) noteNewContainer() {
	n.detail = ""
	n.told = nil
}

func (n *noticeTimer) isDue(seen ready.Result, now time.Time) bool {
	if seen.Detail != n.detail {
		n.detail = seen.Detail
		n.since = now
	}
	isLastingMistake := seen.LooksLikeMistake && now.Sub(n.since) >= mistakeNoticeDelay
	isLongWait := now.Sub(n.lastTold) >= waitingNoticeDelay
	if !isLastingMistake && !isLongWait || slices.Contains(n.told, seen.Detail) || n.count >= maxSignalNotices {
		return false
	}
	n.told = append(n.told, seen.Detail)
	n.count++
	n.lastTold = now
	return true
}
