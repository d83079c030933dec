package wrapper

import (
	"context"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/reopen"
)

// guardPaths checks the paths that CRIU will use, and keeps it from following a symlink that a container makes later.
func (r *restore) guardPaths(context.Context) error {
	set, err := images.OpenUnedited(r.plans.ImagesDir(r.call.ID))
	if err != nil {
		return err
	}
	table, err := mounts.NewTable(r.spec, r.containerPlan.MountPoints)
	if err != nil {
		return err
	}
	r.guard, err = reopen.New(set, r.spec.Process, table)
	if err != nil {
		return err
	}
	if err := r.guard.Arm(set, r.spec.Root.Path); err != nil {
		return err
	}
	return set.Save()
}

// verifyHeldFiles checks what CRIU really gave the processes.
func (r *restore) verifyHeldFiles(context.Context) error {
	pids, err := r.pids()
	if err != nil {
		return err
	}
	return r.guard.Verify(r.pid, pids, r.containerPlan.Repairs.Owners)
}
