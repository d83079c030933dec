package warm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/warm/ready"
)

const (
	// reviewInterval is between the checks that need not be prompt.
	reviewInterval = time.Second
	// sandboxCheckInterval is for a sandbox that ended without a call to stop it.
	sandboxCheckInterval = 30 * time.Second
	// maxUndescribedTime is how long the agent may take to describe the probes. kubelet has them, and may call the pod ready meanwhile.
	maxUndescribedTime = 5 * time.Second
	// commandInterval is between runs of a probe's command. Each takes the node's CPU, and kubelet may pass in between.
	commandInterval = 250 * time.Millisecond
)

// wait is one candidate's wait for its signal.
type wait struct {
	candidate *candidate
	lookout   *lookout
	// sensor is that of sensed, the lookout's prober at the last look.
	sensor  *ready.Sensor
	sensed  *ready.Prober
	pacer   *pacer
	notices noticeTimer
	// explaining has the notices that are being worked out. That takes time in which the pod must stay watched.
	explaining sync.WaitGroup

	// lastSeen is the result of the last look that was reviewed.
	lastSeen         ready.Result
	lastLook         time.Time
	lastReview       time.Time
	lastSandboxCheck time.Time
}

// awaitSignal reports whether the pod has just become ready. If not, it may give a reason that its owner should hear.
func (c *candidate) awaitSignal(ctx context.Context, lastUnready time.Time) (bool, *podstate.Reason) {
	began := time.Now()
	w := c.newWait()
	ctx, cancel := context.WithCancel(ctx)
	defer w.close()
	defer cancel()

	for ; ctx.Err() == nil; w.pacer.awaitPoll(ctx) {
		if c.sandbox.stopping.Load() {
			return false, nil
		}
		if w.lookout.isOutdated() {
			w.notices.noteNewContainer()
		} else if !w.isLookDue() {
			continue
		}
		seen, err := w.look(ctx)
		if errors.As(err, new(unusableProbes)) {
			return false, podstate.NewReason(podstate.NotCaptured, podstate.ByPod, err.Error())
		}
		switch {
		case errors.Is(err, errNoProbesYet) && time.Since(began) > maxUndescribedTime:
			return false, podstate.NewReason(podstate.NotCaptured, podstate.ByNode, err.Error())
		case errors.Is(err, errNoProbesYet):
			lastUnready = time.Time{}
			seen = ready.Result{Detail: err.Error(), LooksLikeMistake: true}
		case err != nil || ctx.Err() != nil:
			continue
		case seen.Ready:
			return c.judgeSignal(lastUnready)
		default:
			lastUnready = time.Now()
		}
		w.pacer.noteLook(seen)
		isOver := w.review(ctx, seen)
		if isOver {
			return false, nil
		}
	}
	detail := w.lookout.explain(c.starter.lifetime, w.lastSeen)
	return false, podstate.NewReason(podstate.NotCaptured, podstate.ByPod,
		fmt.Sprintf("the ready signal %s did not come within %s: %s", c.request.signalName(), watchTimeout, detail))
}

// judgeSignal is awaitSignal's result for a pod that is ready now.
func (c *candidate) judgeSignal(lastUnready time.Time) (bool, *podstate.Reason) {
	if c.starter.checkpoints.Store().Has(c.ref) {
		return false, nil
	}
	if time.Since(lastUnready) > maxUnwatchedTime {
		return false, podstate.NewReason(podstate.NotCaptured, podstate.ByNode, "it became ready while cri-shim was not watching, and may have served clients since")
	}
	return true, nil
}

func (c *candidate) newWait() *wait {
	w := &wait{
		candidate: c,
		lookout:   c.starter.newLookout(c.pod, c.request, c.sandbox),
		sensor:    new(ready.Sensor),
		pacer:     c.starter.pacing.newPacer(),
		notices:   noticeTimer{lastTold: time.Now()},
	}
	w.followProber()
	return w
}

func (w *wait) isLookDue() bool {
	switch {
	case w.lookout.prober == nil:
		return !w.lookout.awaitsCommand || time.Since(w.lastLook) >= commandInterval
	case w.lookout.signal != nil && w.lookout.signal.IsFile():
		return true
	}
	return w.pacer.isLookDue(w.sensor)
}

func (w *wait) look(ctx context.Context) (ready.Result, error) {
	seen, err := w.lookout.look(ctx)
	w.lastLook = time.Now()
	w.followProber()
	return seen, err
}

// followProber moves the sensor to the probe that is now waited for.
func (w *wait) followProber() {
	prober := w.lookout.prober
	if prober == nil || prober == w.sensed {
		return
	}
	w.sensor.Close()
	w.sensor = prober.OpenSensor()
	w.sensed = prober
}

func (w *wait) close() {
	w.explaining.Wait()
	w.pacer.close()
	w.sensor.Close()
}

// review does what costs more than a poll. It reports whether there is nothing left to wait for.
func (w *wait) review(ctx context.Context, seen ready.Result) (isOver bool) {
	if time.Since(w.lastReview) < reviewInterval {
		return false
	}
	w.lastReview = time.Now()
	c := w.candidate
	c.starter.heartbeat.beat()
	if c.starter.checkpoints.Store().Has(c.ref) || w.hasSandboxEnded(ctx) {
		return true
	}
	seen = w.sensor.AddListeners(seen)
	w.lastSeen = seen
	if w.notices.isDue(seen, w.lastReview) {
		w.explaining.Go(func() {
			_ = fault.Contain(func() error { return w.notify(ctx, seen) })() // The pod may have gone.
		})
	}
	return false
}

func (w *wait) hasSandboxEnded(ctx context.Context) bool {
	if time.Since(w.lastSandboxCheck) < sandboxCheckInterval {
		return false
	}
	w.lastSandboxCheck = time.Now()
	running, err := w.candidate.starter.isSandboxRunning(ctx, w.lookout.sandboxID)
	return err == nil && !running
}

// notify tells this pod's owner, and through the history those who look at a later pod.
func (w *wait) notify(ctx context.Context, seen ready.Result) error {
	c := w.candidate
	noticeStart := fmt.Sprintf("the ready signal %s has not come: ", c.request.signalName())
	notice := noticeStart + w.lookout.explain(ctx, seen)
	if err := ctx.Err(); err != nil {
		return err
	}
	c.starter.history.change(c.template, func(t *templateHistory) {
		if t.LastFailure == "" || strings.HasPrefix(t.LastFailure, noticeStart) {
			t.LastFailure = notice
		}
	})
	_, err := c.starter.journal.Update(c.transactionID, func(pod *podstate.Pod) error {
		pod.Notify("not captured yet: " + notice)
		return nil
	})
	return err
}
