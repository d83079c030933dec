package warm

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cri-shim/cri-shim/server/internal/warm/ready"
)

const (
	// pollInterval is the longest that a pod stays unasked once it listens, or once a client may have reached it.
	pollInterval = 50 * time.Millisecond
	// closedPortInterval is between looks at a port that the kernel knows no listener for, and
	// closedPortTrafficInterval is the same while packets reach the pod. Those looks find a listener behind NAT.
	closedPortInterval        = 5 * time.Second
	closedPortTrafficInterval = time.Second
	// maxRequestInterval is the longest pause between two requests to a pod that no packet reaches.
	maxRequestInterval = 5 * time.Second
	// For each podsPerStep that wait beyond the first, polls and looks at closed ports are one step slower.
	podsPerStep = 10
	maxSlowdown = 3
)

// pacing is what the watches of a node share, so that their cost hardly grows with their number.
type pacing struct {
	// epoch aligns the polls. Waking the daemon costs more than a poll does.
	epoch   time.Time
	waiting atomic.Int64
	// answering counts the pods that listen and are not ready. They share one request per poll.
	answering atomic.Int64
}

func (p *pacing) slowdown() time.Duration {
	return time.Duration(min(1+(p.waiting.Load()-1)/podsPerStep, maxSlowdown))
}

// pacer says when one pod is next looked at.
type pacer struct {
	shared *pacing
	timer  *time.Timer
	// last is the result of the look in the poll at lookedAt.
	last     ready.Result
	lookedAt time.Duration
	// trafficCheckedAt is for a closed port.
	trafficCheckedAt time.Duration
	// now is the time of this poll, from the epoch.
	now time.Duration
}

func (p *pacing) newPacer() *pacer {
	p.waiting.Add(1)
	return &pacer{shared: p, timer: time.NewTimer(pollInterval), now: time.Since(p.epoch).Truncate(pollInterval)}
}

func (p *pacer) close() {
	p.shared.waiting.Add(-1)
	p.timer.Stop()
	p.noteLook(ready.Result{})
}

// awaitPoll returns early if ctx ends.
func (p *pacer) awaitPoll(ctx context.Context) {
	elapsed := time.Since(p.shared.epoch)
	interval := pollInterval * p.shared.slowdown()
	p.now = elapsed.Truncate(interval) + interval
	p.timer.Reset(p.now - elapsed)
	select {
	case <-ctx.Done():
	case <-p.timer.C:
	}
}

// isLookDue is for a signal with a port. It never lets a client go unnoticed for longer than a poll:
// a pod that listens is asked after any packet from outside, so the requests that it saves are those that nobody could have overtaken.
func (p *pacer) isLookDue(sensor *ready.Sensor) bool {
	waited := p.now - p.lookedAt
	slowdown := p.shared.slowdown()
	if p.last.Connected {
		share := time.Duration(p.shared.answering.Load()) * pollInterval * slowdown
		return sensor.MayHaveTraffic() || waited >= min(share, maxRequestInterval)
	}
	if waited >= closedPortInterval*slowdown || sensor.MayListen(p.last) {
		return true
	}
	if p.now-p.trafficCheckedAt < closedPortTrafficInterval {
		return false
	}
	p.trafficCheckedAt = p.now
	return sensor.MayHaveTraffic()
}

func (p *pacer) noteLook(seen ready.Result) {
	switch {
	case seen.Connected && !p.last.Connected:
		p.shared.answering.Add(1)
	case !seen.Connected && p.last.Connected:
		p.shared.answering.Add(-1)
	}
	p.last = seen
	p.lookedAt = p.now
}
