package store

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// stagingRoot has what is coming and going, under a name that no namespace can have.
// Whatever nobody holds a lock on there is rubbish.
func (s *Store) stagingRoot() string { return filepath.Join(s.root, ".staging") }

func (s *Store) discard(e Entry) error {
	return os.Rename(e.Path, filepath.Join(s.stagingRoot(), "old-"+rand.Text()))
}

// change is locked for what discards. The slow deleting comes after the lock.
func (s *Store) change(fn func() error) error {
	var rubbish []string
	err := s.locked(func() error {
		err := fn()
		entries, _ := os.ReadDir(s.stagingRoot())
		for _, entry := range entries {
			if path := filepath.Join(s.stagingRoot(), entry.Name()); strings.HasPrefix(entry.Name(), "old-") || !(Entry{Path: path}).inUse() {
				rubbish = append(rubbish, path)
			}
		}
		return err
	})
	for _, path := range rubbish {
		_ = os.RemoveAll(path) // What stays is tried again.
	}
	return err
}

// Draft is a checkpoint on its way in.
type Draft struct {
	// Dir is the empty directory to write it to.
	Dir   string
	store *Store
	ref   Ref
	lock  *os.File
}

func errExists(ref Ref) error {
	return fault.New(codes.AlreadyExists, "checkpoint %s exists; choose another name, or remove it with `cri-shim checkpoints rm %[1]s`", ref)
}

// Draft begins a checkpoint with a name that is free.
func (s *Store) Draft(ref Ref) (*Draft, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	} else if s.Has(ref) {
		return nil, errExists(ref)
	}
	d := &Draft{Dir: filepath.Join(s.stagingRoot(), "new-"+rand.Text(), ref.Name), store: s, ref: ref}
	return d, s.locked(func() (err error) {
		if err = os.MkdirAll(d.Dir, 0o700); err == nil {
			d.lock, err = statefile.Lock(filepath.Dir(d.Dir))
		}
		return err
	})
}

// IsDraft reports whether a directory is that of a draft.
func (s *Store) IsDraft(dir string) bool { return filepath.Dir(filepath.Dir(dir)) == s.stagingRoot() }

// Commit gives the finished checkpoint its name, and evicts others to make it fit.
func (d *Draft) Commit() (Entry, error) {
	cp, err := format.Open(d.Dir)
	if err != nil {
		return Entry{}, err
	}
	defer cp.Close()
	s, path := d.store, d.store.path(d.ref)
	err = s.change(func() error {
		if s.Has(d.ref) {
			return errExists(d.ref)
		}
		if err := errors.Join(s.makeRoom(d.ref.Name, cp.Size(), 0), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
			return err
		}
		return os.Rename(d.Dir, path)
	})
	if err != nil {
		return Entry{}, err
	}
	e, err := s.Get(d.ref)
	return e, errors.Join(err, statefile.Sync(filepath.Dir(path)), statefile.Sync(s.root))
}

// Close removes what was not committed.
func (d *Draft) Close() {
	_ = os.RemoveAll(filepath.Dir(d.Dir))
	_ = d.lock.Close()
}
