package prepare

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/regfile"
	securejoin "github.com/cyphar/filepath-securejoin"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/internal/reopen"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// checkUnsavedPaths refuses early what the wrapper would. It precedes adaptFiles, which would blame the checkpoint for a swapped file's size.
func (t *target) checkUnsavedPaths() error {
	guard, err := reopen.New(t.images, t.info.Spec.Process, t.mounts)
	if err != nil {
		return unusable(err)
	}
	return guard.CheckPaths(t.isOnUnsavedVolume)
}

// adaptFiles deals with the open files that lie outside the checkpoint.
func (t *target) adaptFiles(relinks map[string]string, isMove bool) error {
	files, links, err := t.images.Files()
	if err != nil {
		return err
	}
	for _, f := range files {
		m, rel := t.mounts.Locate(f.GetName())
		if !mounts.IsBind(m) {
			continue
		}
		_, isScratch := t.owner.Scratch(m)
		switch {
		case isScratch:
			// A container that starts earlier may have written to it by then.
			acceptAnyContent(f)
		case mounts.IsWrittenPerPod(m):
			f.Name = new(mounts.CurrentVersion(f.GetName()))
			acceptAnyContent(f)
		case isMove:
			acceptAnyContent(f) // checkHeldFiles is stricter, and knows of the pod's other containers.
		default:
			if err := checkVolumeFile(f, m.Source, rel); err != nil {
				return fault.New(codes.FailedPrecondition, "the open file %q, on a volume that is not saved, %w; put it back as it was, or take a new checkpoint", f.GetName(), err)
			}
		}
	}
	for link, deleted := range links {
		if err := t.addLink(link, relinks[deleted]); err != nil {
			return err
		}
	}
	return nil
}

// acceptAnyContent keeps CRIU from comparing the file with the one that was saved.
func acceptAnyContent(f *regfile.RegFileEntry) { f.Size = nil }

// checkVolumeFile makes CRIU's check before any container of the pod has started.
func checkVolumeFile(f *regfile.RegFileEntry, volume, rel string) error {
	// The last part is a symlink if it was opened with O_PATH and O_NOFOLLOW.
	dir, err := securejoin.SecureJoin(volume, filepath.Dir(rel))
	if err != nil {
		return fmt.Errorf("cannot be reached: %w", err)
	}
	info, err := os.Lstat(filepath.Join(dir, filepath.Base(rel)))
	if err != nil {
		return errors.New("is gone")
	}
	if f.Size != nil && info.Mode().IsRegular() && uint64(info.Size()) != f.GetSize() {
		return fmt.Errorf("has %d bytes and had %d", info.Size(), f.GetSize())
	}
	if mode := info.Sys().(*syscall.Stat_t).Mode; f.Mode != nil && mode != f.GetMode() {
		return fmt.Errorf("has the mode %#o and had %#o", mode, f.GetMode())
	}
	return nil
}

// addLink notes a link to make, in the root file system or the pod's scratch space only.
func (t *target) addLink(link, existing string) error {
	m, newName := t.mounts.Locate(link)
	other, oldName := t.mounts.Locate(existing)
	_, scratch := t.owner.Scratch(m)
	switch {
	case existing == "" || m.Destination != other.Destination || mounts.IsBind(m) && !scratch:
		return format.Damaged(fmt.Errorf("the link %q has no target beside it in the pod's own files", link))
	case scratch:
		t.plan.Links = append(t.plan.Links, plan.Link{Dir: m.Source, Old: oldName, New: newName})
	case m.Destination == "":
		t.plan.Links = append(t.plan.Links, plan.Link{Dir: "", Old: oldName, New: newName})
	}
	return nil // CRIU saves a tmpfs itself, links included.
}
