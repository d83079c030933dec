package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/random"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

// maxEarlierChangesBytes bounds what a clone of a clone keeps of its parent's changes to the environment.
const maxEarlierChangesBytes = 1 << 20

// advanceClocks is not left to the daemon, since a caller of RestorePod may start a container much later.
func (r *restore) advanceClocks(context.Context) error {
	renewal := r.containerPlan.Renewal
	if renewal.Saved.IsZero() {
		return nil // An earlier release wrote the plan.
	}
	age := max(time.Since(renewal.Saved), 0)
	monotonic := r.containerPlan.Repairs.RawClockShortfall()
	if renewal.AdvanceClock {
		monotonic = max(monotonic, age)
	}
	return images.AdvanceClocks(r.plans.ImagesDir(r.call.ID), monotonic, max(monotonic, age))
}

// tellGenerators updates the files in /dev that hooks and libraries read in a clone.
func (r *restore) tellGenerators(context.Context) error {
	table, err := mounts.NewTable(r.spec, r.containerPlan.MountPoints)
	if err != nil || !isOwnTmpfs(table, hooksDir) {
		return err
	}
	dev, err := openDev(r.pid)
	if err != nil {
		return fmt.Errorf("open the container's /dev: %w", err)
	}
	defer dev.Close()
	if r.containerPlan.Renewal.FreshRandom && isOwnTmpfs(table, random.GenerationFile) {
		if err := random.AdvanceGeneration(dev); err != nil {
			return fmt.Errorf("write /dev/%s: %w", random.GenerationFile, err)
		}
	}
	if err := addEnvironmentChanges(dev, r.containerPlan.Renewal.EnvironmentChanges); err != nil {
		return fmt.Errorf("write %s/%s: %w", runtimehook.Dir, runtimehook.EnvironmentFile, err)
	}
	return nil
}

// addEnvironmentChanges keeps those of earlier restores, which a process that has been idle has yet to read.
func addEnvironmentChanges(dev *os.Root, changes []byte) error {
	if _, err := dev.Lstat(hooksDir); errors.Is(err, fs.ErrNotExist) {
		return nil // The source had no hooks.
	}
	name := path.Join(hooksDir, runtimehook.EnvironmentFile)
	var earlier []byte
	if info, err := dev.Lstat(name); err == nil && info.Mode().IsRegular() && info.Size() <= maxEarlierChangesBytes {
		earlier, err = dev.ReadFile(name)
		if err != nil {
			return err
		}
	}
	if err := dev.RemoveAll(name); err != nil {
		return err
	}
	return writeHookFile(dev, runtimehook.File{Name: runtimehook.EnvironmentFile, Data: append(earlier, changes...)})
}
