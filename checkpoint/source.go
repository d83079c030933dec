package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// source is everything about a pod that can be learnt, and refused, before the freeze.
type source struct {
	criu       runtime.CRIU
	pod        *runtime.Pod
	containers []*sourceContainer
	volumes    []*sourceVolume
	// allIDs are those of the pod's containers, selected or not.
	allIDs  []string
	leftOut []string
}

type sourceContainer struct {
	*runtime.Container
	saved   format.Container
	owner   mounts.Owner
	mounts  mounts.Table
	runc    runtime.Runc
	cgroup  runtime.Cgroup
	overlay layer.Overlay
	// layerSize is that of the writable layer before the freeze.
	layerSize int64
}

type sourceVolume struct {
	saved format.Volume
	dir   string
}

func (m *Manager) inspectSource(ctx context.Context, req *cri.CheckpointPodRequest) (src *source, err error) {
	src = &source{}
	if src.pod, err = m.client.InspectPod(ctx, req.GetPodSandboxId()); err != nil {
		return nil, err
	}
	if src.pod.Status.GetState() != cri.PodSandboxState_SANDBOX_READY {
		return nil, fault.New(codes.FailedPrecondition, "pod %q is not running", podName(src.pod.Config))
	}
	// A checkpoint that this node could not restore is refused now, not discovered later.
	if _, src.criu, err = m.requirements(ctx, src.pod.Status.GetRuntimeHandler()); err != nil {
		return nil, err
	}
	for _, id := range req.GetContainerIds() {
		ctr, err := m.client.InspectContainer(ctx, id)
		if err != nil {
			return nil, err
		}
		if err := m.addContainer(ctx, src, ctr); err != nil {
			return nil, inContainer(ctr.Name(), err)
		}
	}
	return src, m.noteOthers(ctx, src)
}

// requirements returns the twin of a handler and the CRIU to use with it.
func (m *Manager) requirements(ctx context.Context, handler string) (string, runtime.CRIU, error) {
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return "", criu, err
	}
	handlers, err := m.client.Handlers(ctx)
	if err != nil {
		return "", runtime.CRIU{}, err
	}
	twin, err := handlers.Twin(handler, runtime.Variant{}, m.stateDir)
	return twin, criu, err
}

func (m *Manager) addContainer(ctx context.Context, src *source, ctr *runtime.Container) (err error) {
	switch {
	case ctr.PodID != src.pod.Status.GetId():
		return invalid("it belongs to another pod")
	case ctr.Status.GetState() != cri.ContainerState_CONTAINER_RUNNING:
		return errNotRunning
	case slices.ContainsFunc(src.containers, func(other *sourceContainer) bool { return other.Name() == ctr.Name() }):
		return invalid("the request names it twice")
	}
	ctr.DropNodeNamespaces(src.pod)
	if err := compat.Supported(ctr.Spec); err != nil {
		return err
	}
	c := &sourceContainer{Container: ctr, saved: format.Container{Name: ctr.Name()}, owner: ownerOf(src.pod, ctr)}
	if c.saved.ImageID, err = m.client.ImageID(ctx, ctr); err != nil {
		return err
	}
	if err := c.locate(ctx); err != nil {
		return err
	}
	src.containers = append(src.containers, c)
	src.addVolumes(c)
	return nil
}

var errNotRunning = fault.New(codes.FailedPrecondition, "it is not running; select only running containers")

func (c *sourceContainer) pids() ([]int, error) {
	pids, err := c.cgroup.Pids()
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(pids) == 0 {
		return nil, errNotRunning
	}
	return pids, err
}

func ownerOf(pod *runtime.Pod, ctr *runtime.Container) mounts.Owner {
	return mounts.Owner{PodID: pod.Status.GetId(), PodUID: pod.Status.GetMetadata().GetUid(), ContainerID: ctr.Status.GetId()}
}

// locate finds the container's parts on the node.
func (c *sourceContainer) locate(ctx context.Context) (err error) {
	if c.runc, err = c.Runc(); err != nil {
		return err
	}
	rootfs, err := c.runc.Rootfs(ctx, c.Status.GetId())
	if err != nil {
		return err
	}
	if c.saved.MountPoints, err = mounts.Resolve(c.Spec, rootfs); err != nil {
		return err
	}
	if c.mounts, err = mounts.NewTable(c.Spec, c.saved.MountPoints); err != nil {
		return err
	}
	if c.overlay, err = layer.FindOverlay(rootfs, c.Pid); err != nil {
		return err
	}
	if c.cgroup, err = runtime.FindCgroup(c.Status.GetId(), c.Pid); err != nil {
		return err
	}
	return c.cgroup.CheckDumpable()
}

func (src *source) addVolumes(c *sourceContainer) {
	for _, m := range c.Spec.Mounts {
		scratch, ok := c.owner.Scratch(m)
		if !ok {
			continue
		}
		i := slices.IndexFunc(src.volumes, func(v *sourceVolume) bool { return v.dir == scratch.Dir })
		if i < 0 {
			i = len(src.volumes)
			src.volumes = append(src.volumes, &sourceVolume{format.Volume{Name: scratch.Name}, scratch.Dir})
		}
		saved := &src.volumes[i].saved
		saved.Mounts = append(saved.Mounts, format.VolumeMount{Container: c.Name(), Destination: m.Destination})
	}
}

func (m *Manager) noteOthers(ctx context.Context, src *source) error {
	list, err := m.client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: src.pod.Status.GetId()}})
	if err != nil {
		return fmt.Errorf("list the pod's containers: %w", err)
	}
	for _, ctr := range list.GetContainers() {
		src.allIDs = append(src.allIDs, ctr.GetId())
		if ctr.GetState() == cri.ContainerState_CONTAINER_RUNNING && !slices.Contains(src.selectedIDs(), ctr.GetId()) {
			src.leftOut = append(src.leftOut, ctr.GetMetadata().GetName())
		}
	}
	return nil
}

func (src *source) selectedIDs() (ids []string) {
	for _, c := range src.containers {
		ids = append(ids, c.Status.GetId())
	}
	return ids
}

// checkRoom spares the pod a freeze that is sure to be for nothing.
func (m *Manager) checkRoom(src *source, output string, opts options) error {
	var need int64
	for _, v := range src.volumes {
		if need += layer.Size(v.dir); need > int64(opts.volumeLimit) {
			return fault.New(codes.ResourceExhausted, "volume %q takes the pod's volumes to %s, over the limit of %s; delete files or raise the max-volume-size option",
				v.saved.Name, mebibytes(need), &opts.volumeLimit)
		}
	}
	for _, c := range src.containers {
		pids, err := c.pids()
		if err != nil {
			return inContainer(c.Name(), err)
		}
		memory := holdings.Memory(pids)
		c.layerSize = layer.Size(c.overlay.Upper)
		if need += memory + c.layerSize; opts.preCopy {
			need += memory // The rounds stay until they are merged.
		}
	}
	if m.store.IsDraft(output) {
		return m.store.MakeRoom(output, need)
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(output, &disk); err != nil {
		return fmt.Errorf("measure free space in %s: %w", output, err)
	}
	// Some file systems report no size at all.
	if free := int64(disk.Bfree) * disk.Bsize; disk.Blocks > 0 && free < need {
		return fault.New(codes.ResourceExhausted, "the checkpoint needs at least %s and %s has %s free; free some space or choose another directory", mebibytes(need), output, mebibytes(free))
	}
	return nil
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
