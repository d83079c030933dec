package wrapper

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/transaction"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// start continues a restored container's processes. Any other container is runc's to start.
func start(ctx context.Context, call *runtime.Call) error {
	plans, ok := plan.Find(call.StateDir, call.ID)
	if !ok {
		return call.Forward()
	}
	unlock, err := transaction.LockRestore(ctx, plans)
	if err != nil {
		return err
	}
	defer unlock()
	tx, err := transaction.ForPlan(call.StateDir, plans, call.ID)
	if err != nil {
		return err
	}
	pod, err := tx.Read()
	if err != nil {
		return err
	}
	container := pod.ByID(call.ID)
	if container == nil || container.IsCold() {
		return call.Forward()
	}
	if err := resume(call.ID, container.Pid, plans, tx); err != nil {
		return fmt.Errorf("restore container %q: %w", container.Attempt.Name, err)
	}
	return nil
}

func resume(id string, firstPid int, plans plan.Dir, tx transaction.Transaction) error {
	podPlan, err := plans.ReadPod()
	if err != nil {
		return err
	}
	containerPlan, err := plans.ReadContainer(id)
	if err != nil {
		return err
	}
	if _, err := tx.Update(func(pod *podstate.Pod) error { return pod.Resume(id) }); err != nil {
		return err
	}
	// Until now its peers have heard nothing from it, so an interrupted restore could be repeated.
	if hold, ok := podPlan.Holds[containerPlan.Name]; ok {
		if err := hold.Release(); err != nil {
			return err
		}
	}
	if containerPlan.Signal != 0 {
		if err := unix.Kill(firstPid, containerPlan.Signal); err != nil {
			return fmt.Errorf("signal process %d: %w", firstPid, err)
		}
	}
	return continueProcesses(id, firstPid, containerPlan.Stopped)
}

// continueProcesses goes through the children first, so that no parent sees one stopped.
func continueProcesses(id string, firstPid int, savedStopped []uint32) error {
	cgroup, err := runtime.FindCgroup(id, firstPid)
	if err != nil {
		return err
	}
	pids, err := cgroup.Pids()
	if err != nil {
		return err
	}
	slices.Sort(pids)
	for _, pid := range slices.Backward(pids) {
		if len(savedStopped) > 0 {
			if inner, _ := holdings.InnerPID(pid); slices.Contains(savedStopped, inner) {
				continue
			}
		}
		if err := unix.Kill(pid, unix.SIGCONT); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("continue process %d: %w", pid, err)
		}
	}
	return nil
}
