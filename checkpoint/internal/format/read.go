package format

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Checkpoint is an open checkpoint directory. Nothing here writes to it.
type Checkpoint struct {
	*Manifest
	dir   *os.File
	files map[string]File
}

// Open reads the manifest in dir. The other files are checked as they are used.
func Open(dir string) (*Checkpoint, error) {
	d, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(codes.NotFound, "open checkpoint: %w", err)
	}
	if err != nil {
		return nil, fault.New(codes.InvalidArgument, "open checkpoint: %w", err)
	}
	m, err := readManifest(d)
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	c := &Checkpoint{Manifest: m, dir: d, files: map[string]File{}}
	for _, f := range m.Files {
		c.files[f.Path] = f
	}
	return c, nil
}

func readManifest(dir *os.File) (*Manifest, error) {
	f, _, err := openRegular(dir, ManifestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(codes.NotFound, "%s holds no complete checkpoint: it has no %s", dir.Name(), ManifestFile)
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxManifestBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxManifestBytes {
		return nil, Damaged(fmt.Errorf("%s is over the limit of %d bytes", ManifestFile, maxManifestBytes))
	}
	return parseManifest(data)
}

// Close releases the directory.
func (c *Checkpoint) Close() { _ = c.dir.Close() }

// Has reports whether the manifest lists a file.
func (c *Checkpoint) Has(name string) bool {
	_, ok := c.files[name]
	return ok
}

// Images lists the CRIU images of the i-th container.
func (c *Checkpoint) Images(i int) []File {
	var images []File
	dir := ContainerPath(i, ImagesDir)
	for _, f := range c.Files {
		if path.Dir(f.Path) == dir {
			images = append(images, f)
		}
	}
	return images
}

// open opens a file that the manifest lists, if it has the listed size.
func (c *Checkpoint) open(name string) (*os.File, File, error) {
	want, ok := c.files[name]
	if !ok {
		return nil, want, Damaged(fmt.Errorf("the manifest does not list %s", name))
	}
	f, stat, err := openRegular(c.dir, name)
	if err != nil {
		return nil, want, err
	}
	if stat.Size != want.Size {
		_ = f.Close()
		return nil, want, Damaged(fmt.Errorf("%s has %d bytes instead of %d", name, stat.Size, want.Size))
	}
	return f, want, nil
}

func (f File) verify(ctx context.Context, content io.ReaderAt) error {
	sums, err := checksums(ctx, content, f.Size)
	if err != nil {
		return fmt.Errorf("read %s: %w", f.Path, err)
	}
	if !slices.Equal(sums, f.Checksums) {
		return Damaged(fmt.Errorf("%s does not match its checksum", f.Path))
	}
	return nil
}

// ReadJSON decodes a document after checking it.
func ReadJSON[T any](ctx context.Context, c *Checkpoint, name string) (*T, error) {
	f, want, err := c.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if want.Size > maxDocumentBytes {
		return nil, Damaged(fmt.Errorf("%s is over the limit of %d bytes", name, maxDocumentBytes))
	}
	data := make([]byte, want.Size)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	if err := want.verify(ctx, bytes.NewReader(data)); err != nil {
		return nil, err
	}
	document := new(T)
	if err := json.Unmarshal(data, document); err != nil {
		return nil, Damaged(fmt.Errorf("%s: %w", name, err))
	}
	return document, nil
}

// Copy copies a file to dest and checks the copy, which nobody else can change.
func (c *Checkpoint) Copy(ctx context.Context, name, dest string) error {
	src, want, err := c.open(name)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(dest, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer dst.Close()
	if _, err := io.CopyN(dst, src, want.Size); err != nil {
		return fmt.Errorf("copy %s: %w", name, err)
	}
	return want.verify(ctx, dst)
}

// openRegular follows no symlink, and looks before it opens: merely opening a
// FIFO can block, and opening a device can act on it.
func openRegular(dir *os.File, name string) (*os.File, *unix.Stat_t, error) {
	fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ELOOP) {
		return nil, nil, Damaged(fmt.Errorf("%s is or lies behind a symlink", name))
	}
	if err != nil {
		return nil, nil, Damaged(fmt.Errorf("open %s: %w", name, err))
	}
	handle := os.NewFile(uintptr(fd), name)
	defer handle.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, nil, Damaged(fmt.Errorf("%s is not a regular file", name))
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return nil, nil, fault.New(codes.PermissionDenied, "users other than root can write the checkpoint's %s, and so could take over the node; "+
			"if you trust it, run `chown -R root:` and `chmod -R go=` on the directory", name)
	}
	f, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", fd))
	return f, &stat, err
}
