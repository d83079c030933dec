package capture

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// maxLayerGrowthBytes is how far a writable layer may outgrow its estimate in an automatic capture.
const maxLayerGrowthBytes = 256 << 20

// saveProcessesAndFiles runs CRIU on each container, and archives the writable layers and the volumes.
func (c *capture) saveProcessesAndFiles(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The thaw corrects this, except for a pod that moves: its manifest is written first.
	defer func() { c.manifest.Frozen = time.Since(c.manifest.Created) }()
	cores := goruntime.NumCPU()
	// It would take a core from CRIU, or from the push of a pod that moves.
	if len(c.source.containers) < cores && c.options.receiver == nil {
		go format.WriteBehind(ctx, c.entry.Output)
	}
	// To save a relinked file CRIU makes a link beside it. The archives must not
	// catch those, and two containers might choose the same name.
	if slices.ContainsFunc(c.source.containers, func(ctr *container) bool { return len(ctr.saved.Relinks) > 0 }) {
		return parallel.Run(ctx, 1, slices.Concat(c.archiveTasks(), c.dumpTasks()))
	}
	return parallel.Run(ctx, cores+1, slices.Concat(c.dumpTasks(), c.archiveTasks()))
}

// job describes the next dump of the i-th container.
func (c *capture) job(i int) runtime.Job {
	job := runtime.Job{
		CRIU:    c.source.criu,
		Images:  c.imagesDir(i),
		WorkDir: filepath.Join(c.entry.WorkDir, strconv.Itoa(i)),
		// Without force-irmap a watch may be saved by its handle, and a clone would watch the source's file.
		Options: []string{"ghost-limit 1G", "force-irmap"},
	}
	if c.options.CloseTCP {
		job.Options = append(job.Options, "tcp-close")
	}
	if c.options.PreCopy {
		round := len(c.manifest.Rounds)
		job.Images = c.roundDir(i, round)
		if round > 0 {
			job.Parent = "../" + strconv.Itoa(round-1)
		}
	}
	return job
}

func (c *capture) dumpTasks() (tasks []parallel.Task) {
	for i, ctr := range c.source.containers {
		job := c.job(i)
		// For such a timer CRIU reads the thread's ID before it has set it. It would fail on a
		// zero, and another thread's ID could not be told from a true one. A restore corrects the value.
		job.FillHeap = slices.ContainsFunc(ctr.held.Processes, func(p *holdings.Process) bool { return p.HasMainThreadTimer })
		tasks = append(tasks, func(ctx context.Context) error {
			return fault.InContainer(ctr.name(), ctr.dump(ctx, job))
		})
	}
	return tasks
}

func (c *capture) archiveTasks() (tasks []parallel.Task) {
	for i, ctr := range c.source.containers {
		tasks = append(tasks, func(ctx context.Context) error {
			err := layer.WriteRootfs(ctx, c.path(format.ContainerPath(i, format.LayerFile)), ctr.overlay, c.maxLayerBytes(ctr))
			return fault.InContainer(ctr.name(), saveError("its writable layer", err))
		})
	}
	for i, volume := range c.source.volumes {
		tasks = append(tasks, func(ctx context.Context) error {
			err := volume.archive(ctx, c.path(format.VolumePath(i)), c.options.MaxVolumeBytes)
			return saveError(fmt.Sprintf("volume %q", volume.saved.Name), err)
		})
	}
	return tasks
}

// maxLayerBytes keeps a pod that asked for its own capture from outgrowing the room that was made for it.
func (c *capture) maxLayerBytes(ctr *container) int64 {
	if c.options.automatic != nil {
		return ctr.layerBytes + maxLayerGrowthBytes
	}
	return math.MaxInt64
}

// archive notes the top directory's owner and mode too. Once the pod is thawed it may change them, or be stopped and lose the mount.
func (v *volume) archive(ctx context.Context, dest string, maxBytes int64) (err error) {
	v.saved.Root, err = layer.OwnershipOf(v.dir)
	if err != nil {
		return err
	}
	return layer.WriteVolume(ctx, dest, v.dir, maxBytes)
}
