package store

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format/formattest"
)

// The limit on free disk space is tested on a file system of its own, in test/e2e.

func inNamespace(name string) Ref { return Ref{Namespace: "ns", Name: name} }

func newDraft(t *testing.T, s *Store, name string) *Draft {
	draft, err := s.Draft(inNamespace(name), KindOfName(name))
	require.NoError(t, err)
	t.Cleanup(draft.Close)
	return draft
}

// save stores a checkpoint that was last used some time ago.
func save(t *testing.T, s *Store, name string, size int, age time.Duration) error {
	draft := newDraft(t, s, name)
	defer draft.Close()
	formattest.Write(t, draft.Dir, make([]byte, size))
	entry, err := draft.Commit()
	if err != nil {
		return err
	}
	return os.Chtimes(entry.Path, time.Time{}, time.Now().Add(-age))
}

func use(t *testing.T, s *Store, name string) *Lease {
	lease, err := s.Use(inNamespace(name))
	require.NoError(t, err)
	t.Cleanup(lease.Close)
	return lease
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
	held := use(t, s, "a")
	require.NoError(t, save(t, s, "d", 100, time.Minute))
	require.Equal(t, []string{"a", "c", "d"}, names(t, s))
	require.ErrorContains(t, s.Remove(held.Ref), "being restored")

	require.ErrorContains(t, save(t, s, "large", 201, 0), "does not fit")
	require.Equal(t, []string{"a", "c", "d"}, names(t, s), "nothing is evicted in vain")

	require.ErrorContains(t, save(t, s, "warm-x", 1, 0), "does not fit", "an automatic one evicts no named one")

	held.Touch()
	held.Close()
	require.NoError(t, save(t, s, "e", 200, 0))
	require.Equal(t, []string{"a", "e"}, names(t, s))
}

func TestASmallCheckpointStaysIfALargeOneMustGoAnyway(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxSize: 300})
	require.NoError(t, save(t, s, "small", 10, 2*time.Hour))
	require.NoError(t, save(t, s, "large", 290, time.Hour))
	require.NoError(t, save(t, s, "new", 100, 0))
	require.Equal(t, []string{"new", "small"}, names(t, s))
}

func TestRoomIsReservedAcrossProcesses(t *testing.T) {
	dir := t.TempDir()
	limits := Limits{MaxSize: 30_000}
	command := New(dir, limits)
	daemon := New(dir, limits)
	require.NoError(t, save(t, command, "named", 10_000, time.Hour))
	first := newDraft(t, command, "warm-first")
	second := newDraft(t, daemon, "warm-second")

	require.NoError(t, daemon.MakeRoom(first.Dir, 15_000))
	require.ErrorContains(t, daemon.MakeRoom(second.Dir, 15_000), "being written")

	formattest.Write(t, first.Dir, make([]byte, 14_000))
	require.NoError(t, daemon.MakeRoom(second.Dir, 5_000), "what is written is part of what is reserved")
	_, err := first.Commit()
	require.NoError(t, err)
	use(t, daemon, "warm-first")
	require.NoError(t, daemon.MakeRoom(second.Dir, 6_000), "a commit ends the reservation, and a new one replaces the old")
	require.NoError(t, daemon.Tidy())
	require.Equal(t, []string{"named", "warm-first"}, names(t, daemon))
}

func TestAReservationEndsWithItsProcess(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxSize: 100})
	killed := newDraft(t, s, "killed")
	next := newDraft(t, s, "next")
	require.NoError(t, s.MakeRoom(killed.Dir, 100))
	require.ErrorContains(t, s.MakeRoom(next.Dir, 100), "does not fit")

	require.NoError(t, killed.lock.Close())
	require.NoError(t, s.MakeRoom(next.Dir, 100))
	require.NoDirExists(t, killed.Dir)
}

func TestADraftThatOutgrowsItsReservationCostsOnlyItself(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxSize: 200})
	modest := newDraft(t, s, "modest")
	greedy := newDraft(t, s, "warm-greedy")
	require.NoError(t, s.MakeRoom(modest.Dir, 100))
	require.NoError(t, s.MakeRoom(greedy.Dir, 100))
	formattest.Write(t, modest.Dir, make([]byte, 100))
	formattest.Write(t, greedy.Dir, make([]byte, 150))

	_, err := modest.Commit()
	require.NoError(t, err)
	_, err = greedy.Commit()
	require.ErrorContains(t, err, "does not fit")
	require.Equal(t, []string{"modest"}, names(t, s))
}

func TestAutomaticCheckpointsNeverCostANamedOne(t *testing.T) {
	newFullStore := func(t *testing.T) *Store {
		s := New(t.TempDir(), Limits{MaxSize: 200})
		require.NoError(t, save(t, s, "old", 100, time.Hour))
		require.NoError(t, save(t, s, "warm-recent", 100, 0))
		return s
	}
	t.Run("when a named one is saved", func(t *testing.T) {
		s := newFullStore(t)
		require.NoError(t, save(t, s, "new", 100, 0))
		require.Equal(t, []string{"new", "old"}, names(t, s))
	})
	t.Run("when the automatic one is in use", func(t *testing.T) {
		s := newFullStore(t)
		use(t, s, "warm-recent")
		require.ErrorContains(t, save(t, s, "new", 100, 0), "in use")
		s.limits.MaxSize = 100
		require.NoError(t, s.Tidy())
		require.Equal(t, []string{"old", "warm-recent"}, names(t, s))
	})
	t.Run("when the limit is lowered", func(t *testing.T) {
		s := newFullStore(t)
		s.limits.MaxSize = 100
		require.NoError(t, s.Tidy())
		require.Equal(t, []string{"old"}, names(t, s))
	})
}

func TestTidyGoesByAgeAndSparesDrafts(t *testing.T) {
	s := New(t.TempDir(), Limits{MaxAge: time.Hour})
	require.NoError(t, save(t, s, "new", 1, 0))
	require.NoError(t, save(t, s, "old", 1, 2*time.Hour))
	live := newDraft(t, s, "live")
	dead := newDraft(t, s, "dead")
	require.NoError(t, dead.lock.Close())

	require.NoError(t, s.Tidy())
	require.Equal(t, []string{"new"}, names(t, s))
	require.DirExists(t, live.Dir)
	require.NoDirExists(t, filepath.Dir(dead.Dir))
}

func TestTidyDeletesNothingIfThatCannotFreeEnough(t *testing.T) {
	s := New(t.TempDir(), Limits{})
	require.NoError(t, save(t, s, "named", 1, 0))
	require.NoError(t, save(t, s, "warm-x", 1, 0))
	s.limits.MinFreePercent = 101
	require.NoError(t, s.Tidy())
	require.Equal(t, []string{"named", "warm-x"}, names(t, s))
}

func TestNamesAreNeverPaths(t *testing.T) {
	s := New(t.TempDir(), Limits{})
	refs := []Ref{{Namespace: "..", Name: "a"}, {Namespace: ".staging", Name: "a"}, {Name: "a"}}
	for _, name := range []string{"..", "a/b", "", "a\n", "-a"} {
		refs = append(refs, inNamespace(name))
	}
	for _, ref := range refs {
		_, draftErr := s.Draft(ref, Named)
		_, useErr := s.Use(ref)
		for _, err := range []error{draftErr, useErr, s.Remove(ref)} {
			require.ErrorContains(t, err, "is not", ref)
		}
	}
}
