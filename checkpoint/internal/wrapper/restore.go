package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/criulog"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/memory"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// peerWait is how long a connection waits for the container at its other end to start.
const peerWait = 5 * time.Minute

// revival turns a create into a restore that leaves the processes stopped.
type revival struct {
	call      *runtime.Call
	records   plan.Dir
	pod       plan.Pod
	container plan.Container
	spec      *specs.Spec
	loader    *memory.Loader

	// After a failure, reverts put the volumes back, and undone says that all that went well.
	reverts               []parallel.Task
	rootfsTouched, undone bool
}

func (r *revival) run(ctx context.Context) error {
	// A pod's containers take turns, so that one of them is the first.
	lock, err := statefile.Lock(r.records.Path)
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, do := range []parallel.Task{r.load, r.startLoader, r.unpackShared, r.unpackRootfs, r.shareIPC, r.restoreProcesses, r.finish} {
		if err := fault.Contain(func() error { return do(ctx) })(); err != nil {
			return errors.Join(err, r.undo(ctx))
		}
	}
	return nil
}

func (r *revival) undo(ctx context.Context) error {
	if r.loader != nil {
		r.loader.Close()
	}
	// Nobody should wait for this container now. On the host's network the
	// held connections may even be those of the original pod.
	err := errors.Join(r.call.Destroy(ctx, r.call.ID), r.pod.ReleaseHolds())
	for _, revert := range r.reverts {
		err = errors.Join(err, revert(ctx))
	}
	r.undone = err == nil
	return err
}

func (r *revival) load(context.Context) (err error) {
	if r.pod, err = plan.PodFile.Read(r.records.Pod()); err != nil {
		return err
	}
	if r.pod.Boot != statefile.BootID() {
		return errors.New("it was prepared before the node restarted; restore the pod again")
	}
	r.spec, err = r.call.Spec()
	return err
}

func (r *revival) unpackShared(ctx context.Context) error {
	for name, hold := range r.pod.Holds {
		// This container's own hold may have lapsed.
		if !r.pod.Held || name == r.container.Name {
			if err := hold.Place(hold.Connections, peerWait); err != nil {
				return err
			}
		}
	}
	r.pod.Held = true
	for i, v := range r.pod.Volumes {
		if v.Unpacked {
			continue
		}
		if r.container.Stepwise {
			if err := r.keepCopy(ctx, i); err != nil {
				return err
			}
		}
		if err := restoreVolume(ctx, v); err != nil {
			return err
		}
		r.pod.Volumes[i].Unpacked = true
	}
	return plan.PodFile.Write(r.records.Pod(), r.pod)
}

func restoreVolume(ctx context.Context, v plan.Volume) error {
	if v.Prefilled {
		if err := layer.Empty(v.Dir); err != nil {
			return err
		}
	}
	if err := unpack(ctx, v.Archive, v.Dir, layer.Volume); err != nil {
		return err
	}
	return errors.Join(os.Chown(v.Dir, int(v.Root.UID), int(v.Root.GID)), unix.Chmod(v.Dir, v.Root.Mode&0o7777))
}

func unpack(ctx context.Context, archive format.Verified, dir string, kind layer.Kind) error {
	f, err := archive.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := layer.Apply(ctx, dir, f, kind); err != nil {
		return fmt.Errorf("unpack %s into %s: %w", archive.Name, dir, err)
	}
	return archive.Unchanged(f)
}

func (r *revival) unpackRootfs(ctx context.Context) error {
	rootfs := r.spec.Root.Path
	r.rootfsTouched = true
	if err := unpack(ctx, r.container.Layer, rootfs, layer.Rootfs); err != nil {
		return err
	}
	// The mounts were checked on the manifest's word for where they lead. Now it can be seen.
	moved, err := mounts.Resolve(r.spec, rootfs)
	if err != nil {
		return err
	}
	if _, err := mounts.NewTable(r.spec, moved); err != nil {
		return err
	}
	if !maps.Equal(moved, r.container.MountPoints) {
		return format.Damaged(fmt.Errorf("its mount points lead to %q, and the manifest says %q", moved, r.container.MountPoints))
	}
	for _, link := range r.container.Links {
		if err := makeLink(cmp.Or(link.Dir, rootfs), link); err != nil {
			return err
		}
	}
	return nil
}

func makeLink(dir string, link plan.Link) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return root.Link(link.Old, link.New)
}

func (r *revival) shareIPC(context.Context) error {
	namespace, ok := runtime.Namespace(r.spec, specs.IPCNamespace)
	if !ok {
		return nil
	}
	set, err := images.Open(r.records.Images(r.call.ID))
	if err != nil {
		return err
	}
	first := !r.pod.IPCRestored
	err = set.ShareIPC(namespace, func(id uint32) bool {
		return slices.Contains(r.container.Segments, id) || first && !slices.Contains(r.pod.Segments, id)
	}, first)
	if err != nil {
		return err
	}
	return set.Save()
}

// restoreProcesses shows CRIU the very files that were checked, by mounting them
// over their names, and looks at them again before the processes may run.
func (r *revival) restoreProcesses(context.Context) error {
	job := runtime.Job{CRIU: r.pod.CRIU, Images: r.records.Images(r.call.ID), WorkDir: r.records.Work(r.call.ID), Lazy: r.container.Lazy}
	var bulk []*os.File
	defer func() {
		for _, f := range bulk {
			_ = f.Close()
		}
	}()
	mounted := false
	err := r.call.Restore(r.spec, job, func() error {
		for _, verified := range r.container.Bulk {
			f, err := verified.Open()
			if err != nil {
				return err
			}
			bulk = append(bulk, f)
			if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", f.Fd()), filepath.Join(job.Images, path.Base(verified.Name)), "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("mount %s: %w", verified.Name, err)
			}
		}
		mounted = true
		return nil
	})
	if err != nil && mounted {
		err = criulog.Explain(err, filepath.Join(job.WorkDir, "restore.log"))
	}
	for i := 0; i < len(bulk) && err == nil; i++ {
		err = r.container.Bulk[i].Unchanged(bulk[i])
	}
	return err
}

func (r *revival) finish(context.Context) (err error) {
	if r.container.Pid, err = r.call.CreatedPid(); err != nil {
		return err
	}
	if r.loader != nil {
		cgroup, err := runtime.FindCgroup(r.call.ID, r.container.Pid)
		if err == nil {
			err = r.loader.Arm(cgroup)
		}
		if err != nil {
			return err
		}
	}
	if err := writeIdentity(r.pod.Identity, r.container.Pid, r.spec); err != nil {
		return err
	}
	if hold, ok := r.pod.Holds[r.container.Name]; ok {
		if err := hold.Release(); err != nil {
			return err
		}
	}
	r.pod.IPCRestored = true
	return errors.Join(plan.PodFile.Write(r.records.Pod(), r.pod), plan.ContainerFile.Write(r.records.Container(r.call.ID), r.container))
}
