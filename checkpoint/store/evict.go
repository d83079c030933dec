package store

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxEntries keeps a listing quick.
const maxEntries = 1000

// Limits bound the store. Zero means no limit.
type Limits struct {
	MaxSize int64
	// MaxAge counts from the last restore.
	MaxAge time.Duration
	// MinFreePercent is the share of the disk that the store leaves free.
	MinFreePercent int
}

// MakeRoom evicts enough for a draft that is yet to be written. If nothing would be enough, it evicts nothing.
func (s *Store) MakeRoom(draftDir string, size int64) error {
	return s.change(func() error { return s.makeRoom(filepath.Base(draftDir), size, size) })
}

// makeRoom lets no pod's author push out what an operator has saved.
func (s *Store) makeRoom(name string, size, unwritten int64) error {
	victims, enough, err := s.choose(size, unwritten, isAutomatic(name))
	if err != nil {
		return err
	}
	if !enough {
		return fault.New(codes.ResourceExhausted, "a checkpoint of %d MiB does not fit in the store, which may take %d MiB and must leave %d%% of its disk free; "+
			"free some space, or change store-max-size or store-min-free-percent", size>>20, s.limits.MaxSize>>20, s.limits.MinFreePercent)
	}
	return s.evict(victims)
}

// Tidy brings the store as near to its limits as the checkpoints in use allow.
func (s *Store) Tidy() error {
	if _, err := os.Stat(s.root); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.change(func() error {
		victims, _, err := s.choose(0, 0, false)
		return errors.Join(err, s.evict(victims))
	})
}

func (s *Store) evict(victims []Entry) (err error) {
	for _, e := range victims {
		slog.Info("evicting a checkpoint", "checkpoint", e.String(), "lastUsed", e.LastUsed.Format(time.RFC3339))
		err = errors.Join(err, s.discard(e))
	}
	return err
}

// choose picks those that are too old, and the least recently used until the rest and one more would fit.
func (s *Store) choose(size, unwritten int64, spareNamed bool) (victims []Entry, enough bool, err error) {
	entries, err := s.List()
	if err != nil {
		return nil, false, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(s.root, &disk); err != nil {
		return nil, false, err
	}
	// kubelet counts as free what a user other than root may take.
	excess := unwritten + (int64(disk.Blocks)*int64(s.limits.MinFreePercent)/100-int64(disk.Bavail))*disk.Bsize
	for _, e := range entries {
		size += e.Size
	}
	if s.limits.MaxSize > 0 {
		excess = max(excess, size-s.limits.MaxSize)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return a.LastUsed.Compare(b.LastUsed) })
	for _, e := range entries {
		old := s.limits.MaxAge > 0 && time.Since(e.LastUsed) > s.limits.MaxAge
		if (old || excess > 0 || len(entries)-len(victims) > maxEntries) && (!spareNamed || isAutomatic(e.Name)) && !e.inUse() {
			victims, excess = append(victims, e), excess-e.Size
		}
	}
	return victims, excess <= 0, nil
}
