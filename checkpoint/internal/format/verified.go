package format

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Verified is a file too large to copy that was checked where it lies. It can be
// opened later, by another process, only as long as it provably has not changed.
type Verified struct {
	Dir      string   `json:"dir"`
	Name     string   `json:"name"`
	Identity identity `json:"identity"`
}

// identity changes with every write, replacement or change of owner: no system
// call sets a file's change time.
type identity struct {
	Device  uint64 `json:"device"`
	Inode   uint64 `json:"inode"`
	Size    int64  `json:"size"`
	Changed int64  `json:"changed"`
}

func identify(f *os.File) (identity, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return identity{Device: stat.Dev, Inode: stat.Ino, Size: stat.Size, Changed: stat.Ctim.Nano()}, err
}

// awaitNextTick waits until any further change would show. Before Linux 6.13, two
// changes within one timer tick get the same time.
func (id identity) awaitNextTick() {
	const tick = 20 * time.Millisecond
	time.Sleep(min(tick, tick-time.Since(time.Unix(0, id.Changed))))
}

// VerifyFile checks a file in place. It does not read one that it knows to be unchanged.
func (c *Checkpoint) VerifyFile(ctx context.Context, name string) (Verified, error) {
	f, want, err := c.open(name)
	if err != nil {
		return Verified{}, err
	}
	defer f.Close()
	id, err := identify(f)
	if err != nil {
		return Verified{}, err
	}
	id.awaitNextTick()
	if hasWriter(f) {
		return Verified{}, fault.New(codes.FailedPrecondition, "a process has the checkpoint's %s open for writing; wait until it is done", name)
	}
	if !cache.has(id, want.Checksums) {
		if err := want.verify(ctx, f); err != nil {
			return Verified{}, err
		}
		cache.add(f, id, want.Checksums)
	}
	verified := Verified{Dir: c.dir.Name(), Name: name, Identity: id}
	return verified, verified.Unchanged(f)
}

// hasWriter asks for a read lease, which the kernel refuses while the file is
// open for writing. A writer that mapped it earlier would not move its change time.
func hasWriter(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
		return false
	}
	// NFS refuses every lease for which it has no delegation.
	var fs unix.Statfs_t
	statErr := unix.Fstatfs(int(f.Fd()), &fs)
	return errors.Is(err, unix.EAGAIN) && statErr == nil && fs.Type != unix.NFS_SUPER_MAGIC
}

// Open opens the file if it is still the one that was checked.
func (v Verified) Open() (*os.File, error) {
	dir, err := os.OpenFile(v.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; keep the checkpoint until every container has started", err)
	}
	defer dir.Close()
	f, _, err := openRegular(dir, v.Name)
	if err != nil {
		return nil, err
	}
	if err := v.Unchanged(f); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Unchanged fails if f, which came from Open, has changed since it was checked.
// Call it after reading f and before acting on what was read.
func (v Verified) Unchanged(f *os.File) error {
	now, err := identify(f)
	if err == nil && now != v.Identity {
		return Damaged(fmt.Errorf("%s changed after it was checked", v.Name))
	}
	return err
}

// Reader opens the file for use over time. Each read fails if the file has been
// written to. It goes by the modification time, since deleting the file, which is
// allowed, moves the change time.
func (v Verified) Reader() (io.ReaderAt, error) {
	f, err := v.Open()
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return watchedFile{file: f, name: v.Name, modified: info.ModTime()}, v.Unchanged(f)
}

type watchedFile struct {
	file     *os.File
	name     string
	modified time.Time
}

func (w watchedFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := w.file.ReadAt(data, offset)
	if info, statErr := w.file.Stat(); statErr != nil || !info.ModTime().Equal(w.modified) {
		return 0, fmt.Errorf("the checkpoint's %s changed after it was checked", w.name)
	}
	return n, err
}
