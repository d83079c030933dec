package reopen

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// Verify gives the container its symlinks back, and refuses it if one of its stopped processes holds a file on a volume
// that was not saved under that name, or that it may not open. owners is nil if the checkpoint has no record of them.
func (g *Guard) Verify(firstPID int, pids []int, owners map[string]uint32) error {
	v := &verifier{Guard: g, volumes: volumes{}, kinds: map[savedName]uint32{}, allowed: map[grant]bool{}, sockets: map[uint64]bool{}}
	defer v.volumes.close()
	if owners != nil {
		v.owners = map[string]uint32{}
		for name, owner := range owners {
			v.owners[mounts.CurrentVersion(name)] = owner
		}
	}
	if err := g.turnSymlinksOn(firstPID, v.volumes); err != nil {
		return err
	}
	for _, saved := range g.paths {
		if g.isOnVolume(saved.Name) {
			v.kinds[savedName{mounts.CurrentVersion(saved.Name), saved.IsDeleted}] = saved.Kind
		}
	}
	if len(v.kinds) == 0 && len(g.watched) == 0 && !g.bindsOnVolume {
		return nil // CRIU had no business on any volume.
	}
	processes, err := holdings.List(pids)
	if err != nil {
		return err
	}
	return withActor(func(a actor) error {
		v.actor = a
		for _, p := range processes {
			if err := v.checkProcess(p); err != nil {
				return fmt.Errorf("%s: %w", p, err)
			}
		}
		return v.checkPeers(firstPID)
	})
}

type verifier struct {
	*Guard
	actor   actor
	owners  map[string]uint32
	volumes volumes
	// kinds has the type of each file that CRIU was to open on a volume.
	kinds map[savedName]uint32
	// allowed spares a second check of what many processes or mappings share.
	allowed map[grant]bool
	// sockets has the inode numbers of the container's sockets.
	sockets map[uint64]bool
	// watchable has the paths of the files on volumes that were to be watched.
	watchable map[holdings.Inode]string
}

type savedName struct {
	name      string
	isDeleted bool
}

// grant is a user's access to a file.
type grant struct {
	user   string
	target string
	inode  holdings.Inode
	access uint32
}

func (v *verifier) checkProcess(p *holdings.Process) error {
	user, isSaved := v.processes[p.InnerPID]
	if !isSaved {
		return nil // It is a zombie, which holds nothing.
	}
	dir := fmt.Sprintf("/proc/%d/", p.PID)
	if err := cmp.Or(v.checkLink(user, dir+"cwd", unix.F_OK), v.checkLink(user, dir+"root", unix.F_OK), v.checkLink(user, dir+"exe", unix.X_OK)); err != nil {
		return err
	}
	for _, d := range p.Descriptors {
		if err := v.checkDescriptor(user, d); err != nil {
			return err
		}
	}
	areas, err := os.ReadDir(dir + "map_files")
	if err != nil {
		return err
	}
	for _, area := range areas {
		link := dir + "map_files/" + area.Name()
		err := v.checkOpenFile(user, link)
		// The kernel maps a program for whoever may run it.
		if errors.Is(err, errDenied) && isReadOnlyMappingOf(link, dir+"exe") {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isReadOnlyMappingOf(link, program string) bool {
	access, err := accessOf(link)
	mapped, _ := os.Stat(link)
	running, _ := os.Stat(program)
	return err == nil && access == unix.R_OK && os.SameFile(mapped, running)
}

func (v *verifier) checkDescriptor(user Credentials, d holdings.Descriptor) error {
	if inode, ok := d.SocketInode(); ok {
		if v.sockets[inode] {
			return nil
		}
		v.sockets[inode] = true
		return d.EachInFlight(func(sent holdings.Descriptor) error { return v.checkDescriptor(user, sent) })
	}
	if strings.HasPrefix(d.Target, "/") {
		return v.checkOpenFile(user, d.Link())
	}
	watches, err := d.Watches()
	for _, watch := range watches {
		if err := v.checkWatched(user, watch.Inode); err != nil {
			return err
		}
	}
	return err
}

// accessOf reads how a file was opened from the mode of its link in /proc.
func accessOf(link string) (uint32, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(link, &stat); err != nil {
		return 0, &fs.PathError{Op: "lstat", Path: link, Err: err}
	}
	const ownerShift = 6
	return stat.Mode >> ownerShift & (unix.R_OK | unix.W_OK), nil
}

func (v *verifier) checkOpenFile(user Credentials, link string) error {
	access, err := accessOf(link)
	if err != nil {
		return err
	}
	return v.checkLink(user, link, access)
}

// checkLink checks the very file that a link in /proc stands for, whatever its path leads to by now.
func (v *verifier) checkLink(user Credentials, link string, access uint32) error {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, link, 0, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat); err != nil {
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
			return nil // It is a file in /proc, of a process that has ended.
		}
		return &fs.PathError{Op: "stat", Path: link, Err: err}
	}
	on, isKnown := v.volumes[stat.Mnt_id]
	if !isKnown || !v.isOnVolume(on.point) {
		return nil
	}
	target, err := os.Readlink(link)
	if err != nil {
		return err
	}
	inode := holdings.Inode{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Number: stat.Ino}
	wanted := grant{user: user.key(), target: target, inode: inode, access: access}
	if v.allowed[wanted] {
		return nil
	}
	saved, err := v.savedAs(target, uint32(stat.Mode)&unix.S_IFMT)
	if err != nil {
		return err
	}
	fd, err := unix.Open(link, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: link, Err: err}
	}
	defer unix.Close(fd)
	err = v.checkAccess(user, heldFile{savedName: saved, on: on, fd: fd}, access)
	v.allowed[wanted] = err == nil
	return err
}

// savedAs finds the saved file that CRIU opened, by the name that the kernel has for it now.
func (v *verifier) savedAs(target string, kind uint32) (savedName, error) {
	candidates := []savedName{{name: target}}
	if name, isDeleted := strings.CutSuffix(target, " (deleted)"); isDeleted {
		// CRIU adds a suffix if another file has taken a deleted one's name.
		candidates = append(candidates, savedName{name, true}, savedName{strings.TrimSuffix(name, ".cr_link"), true})
	}
	for _, candidate := range candidates {
		// kubelet may have replaced the files of a Secret or a ConfigMap since CRIU opened them.
		mount, _ := v.table.Locate(candidate.name)
		savedKind, isSaved := v.kinds[savedName{mounts.CurrentVersion(candidate.name), candidate.isDeleted}]
		if !isSaved && mounts.IsProjected(mount) {
			savedKind, isSaved = v.kinds[savedName{name: mounts.CurrentVersion(candidate.name)}]
		}
		if isSaved && savedKind != 0 && savedKind != kind {
			return candidate, refuse(target, errOtherKind)
		}
		if isSaved {
			return candidate, nil
		}
	}
	return savedName{}, refuse(target, errMoved)
}

// heldFile is a file on a volume that a restored process holds.
type heldFile struct {
	savedName
	on volume
	// fd is a descriptor of our own for it.
	fd int
}

// checkAccess accepts a file that its holder may open. A process may also have inherited a file from a more privileged
// one, or have dropped privileges since. So another of the container's users will do, if the file has the owner that it had.
func (v *verifier) checkAccess(holder Credentials, file heldFile, access uint32) error {
	var stat unix.Stat_t
	if err := unix.Fstat(file.fd, &stat); err != nil {
		return err
	}
	users := []Credentials{holder}
	if owner, isKnown := v.owners[mounts.CurrentVersion(file.name)]; v.owners == nil || isKnown && owner == stat.Uid {
		users = slices.Concat(users, v.users)
	}
	err := v.actor.asAnyOf(users, func(user Credentials) error {
		return cmp.Or(file.checkWayTo(&stat), user.mayAccess(file.fd, access))
	})
	switch {
	case errors.Is(err, unix.EACCES):
		return refuse(file.name, errDenied)
	case errors.Is(err, errMoved) || errors.Is(err, unix.ELOOP) || isMissing(err):
		return refuse(file.name, errMoved)
	case err != nil:
		return fmt.Errorf("check %q: %w", file.name, err)
	}
	return nil
}

// checkWayTo walks from the top of the volume to the file, or to a deleted file's directory if that is still there.
func (f heldFile) checkWayTo(held *unix.Stat_t) error {
	below, isBelow := strings.CutPrefix(f.name+"/", f.on.point+"/")
	if !isBelow {
		return errMoved
	}
	err := inspect(f.on.top, path.Clean(below), func(_ int, found *unix.Stat_t) error {
		if found.Dev != held.Dev || found.Ino != held.Ino {
			return errMoved
		}
		return nil
	})
	if f.isDeleted && (isMissing(err) || errors.Is(err, errMoved)) {
		return nil
	}
	return err
}

// checkPeers refuses a Unix connection that CRIU made to another's socket, which had taken the path of the container's own.
func (v *verifier) checkPeers(firstPID int) error {
	if !v.bindsOnVolume {
		return nil
	}
	name, isFound, err := holdings.Root(firstPID).ForeignPeer(v.sockets)
	if isFound {
		return refuse(name, errMoved)
	}
	return err
}
