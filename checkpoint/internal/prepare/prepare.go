// Package prepare checks a checkpoint against a new pod, and edits its images.
package prepare

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

// Preparation is a restore being prepared.
type Preparation struct {
	Lazy, CloseTCP bool
	MaxVolumeBytes int64
	Checkpoint     *format.Checkpoint
	CRIU           runtime.CRIU
	// verified has the files that were checked in place, by path.
	verified map[string]format.Verified

	Pod     *runtime.Pod
	Records plan.Dir
	targets []*target
	// Step is set if one container is being prepared alone. others has the rest then, with only their images.
	Step   *Step
	others []*target
	// Unanswered is set if containerd may have created a pod without saying so.
	Unanswered bool
}

func (p *Preparation) CheckNode(ctx context.Context) error {
	here, err := compat.ThisNode(p.CRIU)
	if err == nil && p.Lazy {
		err = p.CRIU.CheckLazy(ctx)
	}
	if err != nil {
		return err
	}
	return compat.Node(p.Checkpoint.Node, here)
}

// everyone returns the checkpoint's containers, created or not.
func (p *Preparation) everyone() []*target { return slices.Concat(p.targets, p.others) }

// CheckBulk checks every file that no target copies.
func (p *Preparation) CheckBulk(ctx context.Context) error {
	archives := map[string]layer.Kind{}
	for i := range p.Checkpoint.Containers {
		archives[format.ContainerPath(i, format.LayerFile)] = layer.Rootfs
	}
	for i := range p.Checkpoint.Volumes {
		archives[format.VolumePath(i)] = layer.Volume
	}
	p.verified = map[string]format.Verified{}
	for _, f := range p.Checkpoint.Files {
		if filepath.Base(filepath.Dir(f.Path)) == format.ImagesDir && !staysInPlace(f) {
			continue
		}
		verified, err := p.Checkpoint.VerifyFile(ctx, f.Path)
		if err != nil {
			return err
		}
		p.verified[f.Path] = verified
	}
	for name, kind := range archives {
		if err := p.checkArchive(ctx, name, kind); err != nil {
			return err
		}
	}
	return nil
}

func (p *Preparation) checkArchive(ctx context.Context, name string, kind layer.Kind) error {
	verified, ok := p.verified[name]
	if !ok {
		return format.Damaged(fmt.Errorf("the manifest does not list %s", name))
	}
	f, err := verified.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := layer.Check(ctx, f, kind); err != nil {
		return format.Damaged(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

// Commit settles what the containers share, and writes the records.
func (p *Preparation) Commit() (err error) {
	lock, err := statefile.Lock(p.Records.Path)
	if err != nil {
		return err
	}
	defer lock.Close()
	pod, err := plan.PodFile.Read(p.Records.Pod())
	if errors.Is(err, fs.ErrNotExist) {
		pod, err = p.beginPod()
	}
	if err != nil {
		return err
	}
	if pod.Volumes, err = p.placeVolumes(pod.Volumes); err != nil {
		return err
	}
	if pod.Holds, err = p.adaptSockets(); err != nil {
		return err
	}
	for _, t := range p.targets {
		if err := p.commitTarget(t); err != nil {
			return fault.InContainer(t.Name(), err)
		}
	}
	return plan.PodFile.Write(p.Records.Pod(), pod)
}

func (p *Preparation) beginPod() (plan.Pod, error) {
	pod := plan.Pod{Boot: statefile.BootID(), CRIU: p.CRIU, Identity: plan.IdentityOf(p.Pod)}
	for _, t := range p.everyone() {
		pod.Segments = append(pod.Segments, t.record.Segments...)
	}
	return pod, p.reservePIDs()
}

func (p *Preparation) commitTarget(t *target) error {
	t.record.Layer = p.verified[format.ContainerPath(t.index, format.LayerFile)]
	for _, image := range p.Checkpoint.Images(t.index) {
		if staysInPlace(image) {
			t.record.Bulk = append(t.record.Bulk, p.verified[image.Path])
		}
	}
	if p.Step != nil {
		t.record.CopyLimit = p.MaxVolumeBytes
		t.record.Stepwise, t.record.OrCold, t.record.Signal = true, p.Step.OrCold, p.Step.Signal
	}
	if t.record.Lazy = p.Lazy; p.Lazy {
		if err := t.images.ChooseLazyPages(); err != nil {
			return unreadable(err)
		}
	}
	if err := t.images.Save(); err != nil {
		return err
	}
	return plan.ContainerFile.Write(p.Records.Container(t.Status.GetId()), t.record)
}

// placeVolumes adds where the targets' saved volumes go. Only the new pod's own
// scratch space will do, so that a checkpoint can never write over anyone's data.
// It must be unused too, except that under kubelet init containers have run.
func (p *Preparation) placeVolumes(placed []plan.Volume) ([]plan.Volume, error) {
	for i, v := range p.Checkpoint.Volumes {
		home, err := p.homeOf(v)
		if err != nil {
			return nil, err
		}
		archive := p.verified[format.VolumePath(i)]
		earlier := slices.IndexFunc(placed, func(r plan.Volume) bool { return r.Dir == home.Dir || r.Archive.Name == archive.Name })
		if home.Dir == "" || earlier >= 0 && placed[earlier].Dir == home.Dir && placed[earlier].Archive.Name == archive.Name {
			continue
		}
		// A container that is started again has new image volumes.
		if earlier >= 0 && home.Kind == mounts.ImageVolume && !placed[earlier].Unpacked {
			placed, earlier = slices.Delete(placed, earlier, earlier+1), -1
		}
		if earlier >= 0 || p.Step == nil && home.Kind == mounts.EmptyDir && hasFiles(home.Dir) {
			return nil, fault.New(codes.FailedPrecondition, "the emptyDir %s is in use; give each saved volume a new, empty one", home.Dir)
		}
		placed = append(placed, plan.Volume{Archive: archive, Dir: home.Dir, Root: v.Root, Prefilled: home.Kind == mounts.ImageVolume})
	}
	return placed, nil
}

// homeOf returns nothing for a volume that no target mounts.
func (p *Preparation) homeOf(v format.Volume) (home mounts.Scratch, _ error) {
	for _, at := range v.Mounts {
		i := slices.IndexFunc(p.targets, func(t *target) bool { return t.Name() == at.Container })
		if i < 0 {
			continue
		}
		scratch, ok := p.targets[i].scratchAt(at.Destination)
		if !ok || home.Dir != "" && home != scratch {
			return home, fault.InContainer(at.Container, fault.New(codes.FailedPrecondition,
				"mount %q held the pod's volume %q, and the request does not mount one emptyDir of the new pod in its place", at.Destination, v.Name))
		}
		home = scratch
	}
	return home, nil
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
func (p *Preparation) reservePIDs() error {
	var namespace string
	var highest uint32
	for _, t := range p.targets {
		if path, _ := runtime.Namespace(t.Spec, specs.PIDNamespace); path != "" {
			namespace = path
		}
	}
	for _, t := range p.everyone() {
		highest = max(highest, t.images.MaxPID())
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

// AddOthers reads the images of the pod's other containers, for what they share with this one.
func (p *Preparation) AddOthers(ctx context.Context) error {
	for i, saved := range p.Checkpoint.Containers {
		if i == p.targets[0].index {
			continue
		}
		other := &target{index: i, record: plan.Container{Name: saved.Name}}
		err := other.copyImages(ctx, p.Checkpoint, p.Records.Other(i))
		if err == nil {
			other.record.Segments, err = other.images.AttachedSegments()
		}
		if err != nil {
			return fault.InContainer(saved.Name, unreadable(err))
		}
		p.others = append(p.others, other)
	}
	return nil
}

// Step is what a container that is prepared alone asks for.
type Step struct {
	Fixed  func([]string) []string
	Signal syscall.Signal
	OrCold bool
}

// Restored lists the containers that were prepared.
func (p *Preparation) Restored() (all []*cri.RestoredContainer) {
	for _, t := range p.targets {
		all = append(all, &cri.RestoredContainer{Name: t.Name(), ContainerId: t.Status.GetId()})
	}
	return all
}
