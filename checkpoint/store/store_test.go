package store

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format/formattest"
)

func save(t *testing.T, s *Store, name string, size int, age time.Duration) error {
	draft, err := s.Draft(Ref{"ns", name})
	require.NoError(t, err)
	defer draft.Close()
	formattest.Write(t, draft.Dir, make([]byte, size))
	e, err := draft.Commit()
	if err == nil {
		require.NoError(t, os.Chtimes(e.Path, time.Time{}, time.Now().Add(-age)))
	}
	return err
}

func names(t *testing.T, s *Store) (all []string) {
	entries, err := s.List()
	require.NoError(t, err)
	for _, e := range entries {
		all = append(all, e.Name)
	}
	return all
}

func TestEvictsTheLeastRecentlyUsedAndNeverOneInUse(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxSize: 300})
	for i, name := range []string{"a", "b", "c"} {
		require.NoError(t, save(t, s, name, 100, time.Duration(3-i)*time.Hour))
	}
	held, err := s.Use(Ref{"ns", "a"})
	require.NoError(t, err)
	require.NoError(t, save(t, s, "d", 100, time.Minute))
	require.Equal(t, []string{"a", "c", "d"}, names(t, s))
	require.ErrorContains(t, s.Remove(held.Ref), "being restored")

	require.ErrorContains(t, save(t, s, "large", 201, 0), "does not fit")
	require.Equal(t, []string{"a", "c", "d"}, names(t, s), "nothing is evicted in vain")

	require.ErrorContains(t, save(t, s, AutomaticPrefix+"x", 1, 0), "does not fit", "an automatic one evicts no named one")

	held.Touch()
	held.Close()
	require.NoError(t, save(t, s, "e", 200, 0))
	require.Equal(t, []string{"a", "e"}, names(t, s))
}

func TestTidyGoesByAgeAndFreeSpaceAndSparesDrafts(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxAge: time.Hour})
	require.NoError(t, save(t, s, "new", 1, 0))
	require.NoError(t, save(t, s, "old", 1, 2*time.Hour))
	live, err := s.Draft(Ref{"ns", "live"})
	require.NoError(t, err)
	defer live.Close()
	dead, err := s.Draft(Ref{"ns", "dead"})
	require.NoError(t, err)
	require.NoError(t, dead.lock.Close())

	require.NoError(t, s.Tidy())
	require.Equal(t, []string{"new"}, names(t, s))
	require.DirExists(t, live.Dir)
	require.NoDirExists(t, dead.Dir)

	s.limits.MinFreePercent = 101
	require.NoError(t, s.Tidy())
	require.Empty(t, names(t, s))
}

func TestNamesAreNeverPaths(t *testing.T) {
	s := New(t.TempDir(), Limits{})
	for _, ref := range []Ref{{"ns", ".."}, {"ns", "a/b"}, {"..", "a"}, {".staging", "a"}, {"ns", ""}, {"", "a"}, {"ns", "a\n"}, {"ns", "-a"}} {
		_, draftErr := s.Draft(ref)
		_, useErr := s.Use(ref)
		for _, err := range []error{draftErr, useErr, s.Remove(ref)} {
			require.ErrorContains(t, err, "is not", ref)
		}
	}
}
