package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/transaction"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// create restores a container if its transaction says so, and otherwise leaves it to runc, on a pod with no restore half done.
func create(ctx context.Context, call *runtime.Call) error {
	spec, err := call.Spec()
	if err != nil {
		return err
	}
	plans, ok := findPlans(call, spec)
	if !ok {
		return createCold(call, spec)
	}
	// A pod's containers take turns, so that one of them is the first.
	unlock, err := transaction.LockRestore(ctx, plans)
	if err != nil {
		return err
	}
	defer unlock()

	tx, err := transaction.ForPlan(call.StateDir, plans, call.ID)
	if errors.Is(err, fs.ErrNotExist) && !plans.HasContainer(call.ID) {
		return createCold(call, spec) // No container of the pod was ever prepared, or the record was lost.
	}
	if err != nil {
		return err
	}
	pod, err := undoDeadRestores(ctx, tx, call.ID)
	if err != nil {
		return err
	}

	container := pod.ByID(call.ID)
	wasAbandoned := slices.Contains(pod.Abandoned, call.ID)
	isCold := container.IsCold() || container == nil && !wasAbandoned
	if !isCold && !pod.CanUnpack(call.ID) {
		return errors.New("the container's restore was given up; it must be created anew")
	}
	if wasAbandoned {
		if err := layer.ResetRootfs(spec.Root.Path); err != nil {
			return fmt.Errorf("clean the root file system of an earlier try: %w", err)
		}
	}
	if isCold {
		return createCold(call, spec)
	}

	r := &restore{call: call, spec: spec, plans: plans, tx: tx, pod: pod, attempt: container.Attempt}
	if err := r.runOrFallBack(ctx); err != nil {
		return fmt.Errorf("restore container %q: %w", container.Attempt.Name, err)
	}
	return nil
}

func findPlans(call *runtime.Call, spec *specs.Spec) (plan.Dir, bool) {
	if plans, ok := plan.Find(call.StateDir, call.ID); ok {
		return plans, true
	}
	plans := plan.All(call.StateDir)
	i := slices.IndexFunc(plans, func(dir plan.Dir) bool { return dir.SandboxID() == spec.Annotations[sandboxIDAnnotation] })
	if i < 0 {
		return "", false
	}
	return plans[i], true
}

// undoDeadRestores does what the daemon does before a start, in case that has been bypassed or has just died.
func undoDeadRestores(ctx context.Context, tx transaction.Transaction, creating string) (*podstate.Pod, error) {
	pod, err := tx.Read()
	if err != nil {
		return nil, err
	}
	var dead []string
	for _, c := range pod.All() {
		// kubelet starts a pod's containers one at a time, while a caller of RestorePod may not.
		neverStarted := c.Is(podstate.Created) && pod.Origin == podstate.WarmStart
		createdAgain := c.IsBeingRestored() && c.Attempt.ID == creating
		if c.Is(podstate.Unpacking) || neverStarted || createdAgain {
			dead = append(dead, c.Attempt.ID)
		}
	}
	if err := interrupt(tx, dead); err != nil {
		return nil, err
	}
	return tx.FinishUndo(ctx)
}

func interrupt(tx transaction.Transaction, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := tx.Update(func(pod *podstate.Pod) error {
		for _, id := range ids {
			pod.Interrupt(id)
		}
		return nil
	})
	return err
}
