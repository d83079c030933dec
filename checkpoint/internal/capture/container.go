package capture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/criulog"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/sleepers"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

var errNotRunning = fault.New(codes.FailedPrecondition, "it is not running; select only running containers")

// container is one that is to be saved.
type container struct {
	info *runtime.Container
	// saved is its entry in the manifest.
	saved   format.Container
	owner   mounts.Owner
	mounts  mounts.Table
	runc    runtime.Runc
	cgroup  runtime.Cgroup
	overlay layer.Overlay
	// layerBytes is the size of the writable layer before the freeze.
	layerBytes int64
}

func (c *container) id() string { return c.info.Status.GetId() }

func (c *container) name() string { return c.info.Name() }

// locate finds the container's parts on the node.
func (c *container) locate(ctx context.Context) (err error) {
	c.runc, err = c.info.Runc()
	if err != nil {
		return err
	}
	rootfs, err := c.runc.Rootfs(ctx, c.id())
	if err != nil {
		return err
	}
	c.saved.MountPoints, err = mounts.Resolve(c.info.Spec, rootfs)
	if err != nil {
		return err
	}
	c.mounts, err = mounts.NewTable(c.info.Spec, c.saved.MountPoints)
	if err != nil {
		return err
	}
	c.overlay, err = layer.FindOverlay(rootfs, c.info.Pid)
	if err != nil {
		return err
	}
	c.cgroup, err = runtime.FindCgroup(c.id(), c.info.Pid)
	if err != nil {
		return err
	}
	return c.cgroup.CheckDumpable()
}

func (c *container) pids() ([]int, error) {
	pids, err := c.cgroup.Pids()
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(pids) == 0 {
		return nil, errNotRunning
	}
	return pids, err
}

func (c *container) freeze() error {
	// A process may have been stopped while the checkpoint waited for its turn.
	if err := c.cgroup.CheckDumpable(); err != nil {
		return err
	}
	pids, err := c.pids()
	if err == nil {
		err = sleepers.Protect(pids, c.cgroup.Freeze)
	}
	if err != nil {
		return fmt.Errorf("freeze: %w", err)
	}
	return nil
}

// unsavedVolume returns the mount that holds a path, if it is one that outlives the pod.
func (c *container) unsavedVolume(path string) (specs.Mount, bool) {
	mount, _ := c.mounts.Locate(path)
	_, isScratch := c.owner.Scratch(mount)
	return mount, mounts.IsBind(mount) && !isScratch
}

// readHoldings refuses what a restore would have to write to a volume that is not the pod's own.
func (c *container) readHoldings() (*holdings.Holdings, error) {
	pids, err := c.pids()
	if err != nil {
		return nil, err
	}
	held, err := holdings.Read(c.info.Pid, pids)
	if err != nil {
		return nil, err
	}
	c.saved.Relinks = held.Relinks
	deleted := slices.Concat(slices.Collect(maps.Keys(held.Relinks)), slices.Collect(maps.Values(held.Nameless)))
	for _, name := range deleted {
		if _, unsaved := c.unsavedVolume(name); unsaved {
			return nil, fault.New(codes.FailedPrecondition, "the deleted file %q is open on a volume that is not saved, and a restore would have to write there; "+
				"close it, or keep temporary files in an emptyDir", name)
		}
	}
	return held, nil
}

func (c *container) dump(ctx context.Context, job runtime.Job) error {
	if err := os.MkdirAll(job.Images, 0o700); err != nil {
		return err
	}
	err := c.runc.Dump(ctx, c.id(), job, len(c.saved.Relinks) > 0)
	if err != nil && ctx.Err() == nil {
		return criulog.Explain(err, filepath.Join(job.WorkDir, "dump.log"))
	}
	return err
}
