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
	return identity{stat.Dev, stat.Ino, stat.Size, stat.Ctim.Nano()}, err
}

// settle waits until any further change would show. Before Linux 6.13, two
// changes within one timer tick get the same time.
func (id identity) settle() {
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
	verified := Verified{Dir: c.dir.Name(), Name: name}
	if verified.Identity, err = identify(f); err != nil {
		return Verified{}, err
	}
	verified.Identity.settle()
	if hasWriter(f) {
		return Verified{}, fault.New(codes.FailedPrecondition, "a process has the checkpoint's %s open for writing; wait until it is done", name)
	}
	if !isKnown(verified.Identity, want.Checksums) {
		if err := want.verify(ctx, f); err != nil {
			return Verified{}, err
		}
		remember(f, verified.Identity, want.Checksums)
	}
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
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(f.Fd()), &fs) == nil && fs.Type != unix.NFS_SUPER_MAGIC
}

// Open opens the file if it is still the one that was checked.
func (p Verified) Open() (*os.File, error) {
	dir, err := os.OpenFile(p.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; keep the checkpoint until every container has started", err)
	}
	defer dir.Close()
	f, _, err := openRegular(dir, p.Name)
	if err != nil {
		return nil, err
	}
	if err := p.Unchanged(f); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Unchanged fails if f, which came from Open, has changed since it was checked.
// Call it after reading f and before acting on what was read.
func (p Verified) Unchanged(f *os.File) error {
	now, err := identify(f)
	if err == nil && now != p.Identity {
		return Damaged(fmt.Errorf("%s changed after it was checked", p.Name))
	}
	return err
}

// Reader opens the file for use over time. Each read fails if the file has been
// written to. It goes by the modification time, since deleting the file, which is
// allowed, moves the change time.
func (p Verified) Reader() (io.ReaderAt, error) {
	f, err := p.Open()
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return watchedFile{f, p.Name, info.ModTime()}, p.Unchanged(f)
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
