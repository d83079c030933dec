package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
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
	// verified has the files that were checked in place, by path.
	verified map[string]format.Verified

	pod     *runtime.Pod
	records records
	targets []*target
	// step is set if one container is being prepared alone. others has the rest then, with only their images.
	step   *Step
	others []*target
	// unanswered is set if containerd may have created a pod without saying so.
	unanswered bool
}

func (p *plan) checkNode(ctx context.Context) error {
	here, err := compat.ThisNode(p.criu)
	if err == nil && p.lazy {
		err = p.criu.CheckLazy(ctx)
	}
	if err != nil {
		return err
	}
	return compat.Node(p.cp.Node, here)
}

// everyone returns the checkpoint's containers, created or not.
func (p *plan) everyone() []*target { return slices.Concat(p.targets, p.others) }

// checkBulk checks every file that no target copies.
func (p *plan) checkBulk(ctx context.Context) error {
	archives := map[string]layer.Kind{}
	for i := range p.cp.Containers {
		archives[format.ContainerPath(i, format.LayerFile)] = layer.Rootfs
	}
	for i := range p.cp.Volumes {
		archives[format.VolumePath(i)] = layer.Volume
	}
	p.verified = map[string]format.Verified{}
	for _, f := range p.cp.Files {
		if filepath.Base(filepath.Dir(f.Path)) == format.ImagesDir && !staysInPlace(f) {
			continue
		}
		verified, err := p.cp.VerifyFile(ctx, f.Path)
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

func (p *plan) checkArchive(ctx context.Context, name string, kind layer.Kind) error {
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

// commit settles what the containers share, and writes the records.
func (p *plan) commit() (err error) {
	lock, err := statefile.Lock(p.records.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	pod, err := podRecordFile.Read(p.records.pod())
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
			return inContainer(t.Name(), err)
		}
	}
	return podRecordFile.Write(p.records.pod(), pod)
}

func (p *plan) beginPod() (podRecord, error) {
	pod := podRecord{Boot: statefile.BootID(), CRIU: p.criu, Identity: identityOf(p.pod)}
	for _, t := range p.everyone() {
		pod.Segments = append(pod.Segments, t.record.Segments...)
	}
	return pod, p.reservePIDs()
}

func (p *plan) commitTarget(t *target) error {
	t.record.Layer = p.verified[format.ContainerPath(t.index, format.LayerFile)]
	for _, image := range p.cp.Images(t.index) {
		if staysInPlace(image) {
			t.record.Bulk = append(t.record.Bulk, p.verified[image.Path])
		}
	}
	if p.step != nil {
		t.record.CopyLimit = int64(p.volumeLimit)
		t.record.Stepwise, t.record.OrCold, t.record.Signal = true, p.step.OrCold, p.step.Signal
	}
	if t.record.Lazy = p.lazy; p.lazy {
		if err := t.images.ChooseLazyPages(); err != nil {
			return unreadable(err)
		}
	}
	if err := t.images.Save(); err != nil {
		return err
	}
	return containerRecordFile.Write(p.records.container(t.Status.GetId()), t.record)
}

// placeVolumes adds where the targets' saved volumes go. Only the new pod's own
// scratch space will do, so that a checkpoint can never write over anyone's data.
// It must be unused too, except that under kubelet init containers have run.
func (p *plan) placeVolumes(placed []volumeRecord) ([]volumeRecord, error) {
	for i, v := range p.cp.Volumes {
		home, err := p.homeOf(v)
		if err != nil {
			return nil, err
		}
		archive := p.verified[format.VolumePath(i)]
		earlier := slices.IndexFunc(placed, func(r volumeRecord) bool { return r.Dir == home.Dir || r.Archive.Name == archive.Name })
		if home.Dir == "" || earlier >= 0 && placed[earlier].Dir == home.Dir && placed[earlier].Archive.Name == archive.Name {
			continue
		}
		// A container that is started again has new image volumes.
		if earlier >= 0 && home.Kind == mounts.ImageVolume && !placed[earlier].Unpacked {
			placed, earlier = slices.Delete(placed, earlier, earlier+1), -1
		}
		if earlier >= 0 || p.step == nil && home.Kind == mounts.EmptyDir && hasFiles(home.Dir) {
			return nil, fault.New(codes.FailedPrecondition, "the emptyDir %s is in use; give each saved volume a new, empty one", home.Dir)
		}
		placed = append(placed, volumeRecord{Archive: archive, Dir: home.Dir, Root: v.Root, Prefilled: home.Kind == mounts.ImageVolume})
	}
	return placed, nil
}

// homeOf returns nothing for a volume that no target mounts.
func (p *plan) homeOf(v format.Volume) (home mounts.Scratch, _ error) {
	for _, at := range v.Mounts {
		i := slices.IndexFunc(p.targets, func(t *target) bool { return t.Name() == at.Container })
		if i < 0 {
			continue
		}
		scratch, ok := p.targets[i].scratchAt(at.Destination)
		if !ok || home.Dir != "" && home != scratch {
			return home, inContainer(at.Container, fault.New(codes.FailedPrecondition,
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
func (p *plan) reservePIDs() error {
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
