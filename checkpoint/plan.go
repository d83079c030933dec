package checkpoint

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

// plan is a restore being prepared.
type plan struct {
	options
	cp   *format.Checkpoint
	criu runtime.CRIU
	// pinned has the files that were checked in place, by path.
	pinned map[string]format.Pinned

	pod     *runtime.Pod
	records records
	targets []*target
	// unanswered is set if containerd may have created a pod without saying so.
	unanswered bool
}

// checkBulk checks every file that no target copies.
func (p *plan) checkBulk(ctx context.Context) error {
	archives := map[string]layer.Kind{}
	for i := range p.cp.Containers {
		archives[format.ContainerPath(i, format.LayerFile)] = layer.Rootfs
	}
	for i := range p.cp.Volumes {
		archives[format.VolumePath(i)] = layer.Volume
	}
	p.pinned = map[string]format.Pinned{}
	for _, f := range p.cp.Files {
		if filepath.Base(filepath.Dir(f.Path)) == format.ImagesDir && !staysInPlace(f) {
			continue
		}
		pinned, err := p.cp.Pin(ctx, f.Path)
		if err != nil {
			return err
		}
		p.pinned[f.Path] = pinned
	}
	for name, kind := range archives {
		if err := p.checkArchive(ctx, name, kind); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) checkArchive(ctx context.Context, name string, kind layer.Kind) error {
	pinned, ok := p.pinned[name]
	if !ok {
		return format.Damaged(fmt.Errorf("the manifest does not list %s", name))
	}
	f, err := pinned.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := layer.Check(ctx, f, kind); err != nil {
		return format.Damaged(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

// commit settles what the containers share, and writes the records.
func (p *plan) commit() (err error) {
	pod := podRecord{Boot: statefile.BootID(), CRIU: p.criu}
	if pod.Volumes, err = p.placeVolumes(); err != nil {
		return err
	}
	if pod.Holds, err = p.adaptSockets(); err != nil {
		return err
	}
	if err := p.reservePIDs(); err != nil {
		return err
	}
	for _, t := range p.targets {
		pod.Segments = append(pod.Segments, t.record.Segments...)
		if err := p.commitTarget(t); err != nil {
			return inContainer(t.Name(), err)
		}
	}
	return podRecordFile.Write(p.records.pod(), pod)
}

func (p *plan) commitTarget(t *target) error {
	t.record.Layer = p.pinned[format.ContainerPath(t.index, format.LayerFile)]
	for _, image := range p.cp.Images(t.index) {
		if staysInPlace(image) {
			t.record.Bulk = append(t.record.Bulk, p.pinned[image.Path])
		}
	}
	if t.record.Lazy = p.lazy; p.lazy {
		if err := t.images.KeepUnforkedEager(); err != nil {
			return unreadable(err)
		}
	}
	if err := t.images.Save(); err != nil {
		return err
	}
	return containerRecordFile.Write(p.records.container(t.Status.GetId()), t.record)
}

// placeVolumes finds where each saved volume goes. Only the new pod's own, unused
// scratch space will do, so that a checkpoint can never write over anyone's data.
func (p *plan) placeVolumes() (placed []volumeRecord, err error) {
	for i, v := range p.cp.Volumes {
		var home mounts.Scratch
		for _, at := range v.Mounts {
			t := p.targets[slices.IndexFunc(p.targets, func(t *target) bool { return t.Name() == at.Container })]
			scratch, ok := t.scratchAt(at.Destination)
			if !ok || home.Dir != "" && home != scratch {
				return nil, inContainer(at.Container, fault.New(codes.FailedPrecondition,
					"mount %q held the pod's volume %q, and the request does not mount one emptyDir of the new pod in its place", at.Destination, v.Name))
			}
			home = scratch
		}
		if home.Kind == mounts.EmptyDir && hasFiles(home.Dir) || slices.ContainsFunc(placed, func(r volumeRecord) bool { return r.Dir == home.Dir }) {
			return nil, fault.New(codes.FailedPrecondition, "the emptyDir %s is in use; give each saved volume a new, empty one", home.Dir)
		}
		placed = append(placed, volumeRecord{p.pinned[format.VolumePath(i)], home.Dir, v.Root, home.Kind == mounts.ImageVolume})
	}
	return placed, nil
}

func (t *target) scratchAt(destination string) (mounts.Scratch, bool) {
	i := slices.IndexFunc(t.Spec.Mounts, func(m specs.Mount) bool { return m.Destination == destination })
	if i < 0 {
		return mounts.Scratch{}, false
	}
	return t.owner.Scratch(t.Spec.Mounts[i])
}

// hasFiles overlooks directories, which kubelet makes for subPath mounts.
func hasFiles(dir string) (found bool) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if found = err != nil || !entry.IsDir(); found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// reservePIDs keeps a container that starts early, in a shared PID namespace,
// from giving its new processes the IDs that a later one needs.
func (p *plan) reservePIDs() error {
	var namespace string
	var highest uint32
	for _, t := range p.targets {
		if path, _ := runtime.Namespace(t.Spec, specs.PIDNamespace); path != "" {
			namespace, highest = path, max(highest, t.images.MaxPID())
		}
	}
	if namespace == "" {
		return nil
	}
	// The setting applies to the writer's namespace, which only a child can be in.
	return thread.Join(namespace, func() error {
		cmd := exec.Command("sh", "-c", `echo "$0" >/proc/sys/kernel/ns_last_pid`, strconv.FormatUint(uint64(highest), 10)) //nolint:noctx // It cannot block.
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("reserve process IDs in the pod: %w: %s", err, out)
		}
		return nil
	})
}
