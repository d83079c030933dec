package wrapper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
)

// keepCopy notes what a volume holds before the saved files go over it. Init
// containers may have filled it, and a cold start must find it as they left it.
func (r *revival) keepCopy(ctx context.Context, i int) error {
	dir := r.pod.Volumes[i].Dir
	if err := os.MkdirAll(r.records.Work(r.call.ID), 0o700); err != nil {
		return err
	}
	backup, err := layer.Back(ctx, dir, filepath.Join(r.records.Work(r.call.ID), fmt.Sprintf("volume-%d.tar", i)), r.container.CopyLimit)
	if err != nil {
		return fmt.Errorf("keep a copy of %s: %w", dir, err)
	}
	r.reverts = append(r.reverts, func(ctx context.Context) error {
		r.pod.Volumes[i].Unpacked = false
		return errors.Join(backup.Revert(ctx), plan.PodFile.Write(r.records.Pod(), r.pod))
	})
	return nil
}

// startCold carries out the create as containerd asked for it, once nothing of the failed restore is left.
func (r *revival) startCold(ctx context.Context, failure error) error {
	if r.loader != nil {
		// They would kill whatever they find in the container's cgroup.
		loading := plan.LoadingDir(r.call.StateDir, r.call.ID)
		_ = loading.Wait(ctx) // It can only say that they did not finish.
		if err := errors.Join(os.RemoveAll(string(loading)), setHugePages(true)); err != nil {
			return errors.Join(failure, err)
		}
	}
	if r.rootfsTouched {
		if err := errors.Join(layer.ResetRootfs(r.spec.Root.Path), r.call.WriteSpec(r.spec)); err != nil {
			return fmt.Errorf("%w; and a cold start needs a clean root file system: %w", failure, err)
		}
	}
	if err := os.RemoveAll(r.records.ContainerDir(r.call.ID)); err != nil {
		return errors.Join(failure, err)
	}
	_ = plan.FallbackFile.Write(r.records.Fallback(r.call.ID), failure.Error()) // Starting matters more than saying why.
	return r.call.Forward()
}

func setHugePages(allowed bool) error {
	return unix.Prctl(unix.PR_SET_THP_DISABLE, map[bool]uintptr{false: 1}[allowed], 0, 0, 0)
}
