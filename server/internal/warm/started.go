package warm

import (
	"context"
	"fmt"
	"time"
)

const (
	// quietTime without a new container is taken to mean that kubelet has started them all, if no agent has listed them.
	quietTime = time.Second
	// maxStartWait is just below the time for which new connections are blocked.
	maxStartWait = 9 * time.Second
)

// takeTurnWhenAllStarted returns with the pod's turn, unless it fails.
func (c *candidate) takeTurnWhenAllStarted(ctx context.Context) error {
	began := time.Now()
	for {
		if err := c.sandbox.turn.Acquire(ctx, 1); err != nil {
			return err
		}
		missing, isKnown, err := c.containerToStart()
		isQuiet := c.sandbox.sinceLastStart() >= quietTime
		if err == nil && (isKnown && missing == "" || !isKnown && isQuiet) {
			return nil
		}
		c.sandbox.turn.Release(1)
		if err != nil {
			return err
		}
		if isKnown && time.Since(began) > maxStartWait {
			return fmt.Errorf("container %q had not started %s after the ready signal; choose a signal that comes later, such as probe", missing, maxStartWait)
		}
		sleep(ctx, pollInterval) // If ctx has ended, Acquire says so.
	}
}

// containerToStart names one of the pod's containers that has not run yet. Only the agent knows them all.
func (c *candidate) containerToStart() (name string, isKnown bool, _ error) {
	pod, isKnown := c.starter.cluster.Pod(c.pod.Config.GetMetadata().GetUid())
	if !isKnown || pod.IsTooLarge {
		return "", false, nil
	}
	state, err := c.starter.journal.Get(c.transactionID)
	if err != nil {
		return "", true, err
	}
	for _, container := range pod.Containers {
		if !state.Containers[container.Name].HasRun() {
			return container.Name, true, nil
		}
	}
	return "", true, nil
}
