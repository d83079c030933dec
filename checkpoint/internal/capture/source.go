package capture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/api/resource"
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

func (m *Capturer) inspectSource(ctx context.Context, req *cri.CheckpointPodRequest) (src *source, err error) {
	src = &source{}
	if src.pod, err = m.Client.InspectPod(ctx, req.GetPodSandboxId()); err != nil {
		return nil, err
	}
	if src.pod.Status.GetState() != cri.PodSandboxState_SANDBOX_READY {
		return nil, fault.New(codes.FailedPrecondition, "pod %q is not running", podName(src.pod.Config))
	}
	// A checkpoint that this node could not restore is refused now, not discovered later.
	if _, src.criu, err = m.Requirements(ctx, src.pod.Status.GetRuntimeHandler()); err != nil {
		return nil, err
	}
	for _, id := range req.GetContainerIds() {
		ctr, err := m.Client.InspectContainer(ctx, id)
		if err != nil {
			return nil, err
		}
		if err := m.addContainer(ctx, src, ctr); err != nil {
			return nil, fault.InContainer(ctr.Name(), err)
		}
	}
	return src, m.noteOthers(ctx, src)
}

func (m *Capturer) addContainer(ctx context.Context, src *source, ctr *runtime.Container) (err error) {
	switch {
	case ctr.PodID != src.pod.Status.GetId():
		return fault.Invalid("it belongs to another pod")
	case ctr.Status.GetState() != cri.ContainerState_CONTAINER_RUNNING:
		return errNotRunning
	case slices.ContainsFunc(src.containers, func(other *sourceContainer) bool { return other.Name() == ctr.Name() }):
		return fault.Invalid("the request names it twice")
	}
	ctr.DropNodeNamespaces(src.pod)
	if err := compat.Supported(ctr.Spec); err != nil {
		return err
	}
	c := &sourceContainer{Container: ctr, saved: format.Container{Name: ctr.Name()}, owner: mounts.OwnerOf(src.pod, ctr)}
	if c.saved.ImageID, err = m.Client.ImageID(ctx, ctr); err != nil {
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

func (m *Capturer) noteOthers(ctx context.Context, src *source) error {
	list, err := m.Client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: src.pod.Status.GetId()}})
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
func (m *Capturer) checkRoom(src *source, output string, opts Options) error {
	var need int64
	for _, v := range src.volumes {
		if need += layer.Size(v.dir); need > opts.MaxVolumeBytes {
			return fault.New(codes.ResourceExhausted, "volume %q takes the pod's volumes to %s, over the limit of %s; delete files or raise the max-volume-size option",
				v.saved.Name, format.Mebibytes(need), resource.NewQuantity(opts.MaxVolumeBytes, resource.BinarySI))
		}
	}
	for _, c := range src.containers {
		pids, err := c.pids()
		if err != nil {
			return fault.InContainer(c.Name(), err)
		}
		memory := holdings.Memory(pids)
		c.layerSize = layer.Size(c.overlay.Upper)
		if need += memory + c.layerSize; opts.PreCopy {
			need += memory // The rounds stay until they are merged.
		}
	}
	if m.Store.IsDraft(output) {
		return m.Store.MakeRoom(output, need)
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(output, &disk); err != nil {
		return fmt.Errorf("measure free space in %s: %w", output, err)
	}
	// Some file systems report no size at all.
	if free := int64(disk.Bfree) * disk.Bsize; disk.Blocks > 0 && free < need {
		return fault.New(codes.ResourceExhausted, "the checkpoint needs at least %s and %s has %s free; free some space or choose another directory", format.Mebibytes(need), output, format.Mebibytes(free))
	}
	return nil
}
