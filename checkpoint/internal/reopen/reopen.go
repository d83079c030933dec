// Package reopen keeps a restore from giving a process a file that it could not have opened itself.
//
// CRIU opens, makes and binds files by their saved paths, as root, while other containers may change the volumes.
// So a Guard acts three times:
//
//   - Before CRIU runs, it checks each path, so that CRIU touches nothing that is already wrong (paths.go).
//   - While CRIU runs, the kernel follows no symlink on a volume, so that no race leads CRIU elsewhere (mounts.go).
//   - While the restored processes are still stopped, it checks what they really hold (held.go).
package reopen

import (
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// The reasons for a refusal. Each completes a sentence that begins with a path.
var (
	errSymlink   = errors.New("now leads through a symlink")
	errOtherKind = errors.New("has become another kind of file")
	errDenied    = errors.New("is now a file that the container may not open")
	errClosedDir = errors.New("is now in a directory that the container may not write to")
	errMoved     = errors.New("was moved or replaced during the restore")
)

// refuse blames the pod, because another pod may find its own volumes as they were saved.
func refuse(name string, reason error) error {
	return podstate.WithCause(podstate.ByPod, fault.New(codes.FailedPrecondition,
		"the saved path %q %w; put it back as it was and let no container change it during the restore, or take a new checkpoint", name, reason))
}

// Guard watches over the restore of one container. Call Arm before CRIU runs, and Verify after it.
type Guard struct {
	table mounts.Table
	// paths are those that CRIU opens, but for sockets and watches.
	paths []images.Path
	// processes has each saved process's credentials, by its ID in the container.
	processes map[uint32]Credentials
	// users has each of those once, and the credentials that the container starts with.
	users []Credentials

	// The rest is what Arm leaves for Verify.

	// points says, for the mount point of each volume and tmpfs, whether its symlinks were turned off.
	points map[string]bool
	// watched are the paths on volumes that have a watch.
	watched []string
	// watchedByHandle are the files that CRIU finds without a path.
	watchedByHandle []images.WatchedFile
	// bindsOnVolume says that a Unix socket has a path on a volume.
	bindsOnVolume bool
}

// New reads what CRIU will open, and for whom.
func New(set *images.Set, process *specs.Process, table mounts.Table) (*Guard, error) {
	paths, err := set.Paths()
	if err != nil {
		return nil, err
	}
	saved, err := set.Credentials()
	if err != nil {
		return nil, fmt.Errorf("read the saved credentials: %w", err)
	}
	g := &Guard{table: table, paths: paths, processes: map[uint32]Credentials{}, users: []Credentials{startingCredentials(process)}}
	seen := map[string]bool{g.users[0].key(): true}
	for pid, entry := range saved {
		user := savedCredentials(entry)
		g.processes[pid] = user
		if !seen[user.key()] {
			seen[user.key()] = true
			g.users = append(g.users, user)
		}
	}
	return g, nil
}

// Users returns the credentials that the container has or starts with. It could open what any of them can.
func (g *Guard) Users() []Credentials { return g.users }

// Arm checks every path, given the unpacked root file system, and edits the images so that CRIU follows
// no symlink that a pod could change. The caller saves the images.
func (g *Guard) Arm(set *images.Set, rootfs string) error {
	view := nodeView{table: g.table, rootfs: rootfs}
	err := withActor(func(a actor) error {
		if err := g.checkPaths(a, view, func(string) bool { return true }); err != nil {
			return err
		}
		if err := set.EditUnixPaths(func(name string) (string, error) { return g.checkSocket(a, view, name) }); err != nil {
			return err
		}
		return set.EditWatches(func(name string) (string, error) { return g.checkWatch(a, view, name) })
	})
	if err != nil {
		return err
	}
	g.watchedByHandle = set.WatchedByHandle()
	// Verify checks the kind and the permissions. CRIU would compare the whole mode, and the checkpoint would get the blame.
	set.ForgetModes(g.isOnVolume)
	return set.EditMounts(g.turnSymlinksOff)
}

func (g *Guard) isOnVolume(name string) bool {
	mount, _ := g.table.Locate(name)
	return mounts.IsBind(mount)
}
