package layer

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// hold keeps a name open as a bind mount would, and returns a check that it was never removed.
func hold(t *testing.T, name string) (requireKept func()) {
	fd, err := unix.Open(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return func() {
		t.Helper()
		now, err := os.Readlink(descriptorPath(fd))
		require.NoError(t, err)
		require.Equal(t, name, now)
	}
}

// Each state of the names "a" and "b" is unpacked over each other, with either or both of them bound, and reverted.
func TestBoundNamesSurviveUnpackAndRevert(t *testing.T) {
	outside := treeFrom(t, "echo untouched >file")
	untouched := describe(t, outside, 1)
	states := map[string]string{
		"files":    "echo $0 a >a; echo $0 b >b",
		"linked":   "echo $0 >a; ln a b",
		"dirs":     "mkdir a b; echo $0 >a/file",
		"fifo":     "mkfifo a; echo $0 >b",
		"symlinks": fmt.Sprintf("ln -s %[1]s a; ln -s %[1]s/file b", outside),
	}
	for savedName, savedScript := range states {
		savedDir := treeFrom(t, fmt.Sprintf("sh -ec '%s' saved", savedScript))
		saved := archiveOf(t, savedDir)
		for initName, initScript := range states {
			for _, bound := range [][]string{nil, {"a"}, {"b"}, {"a", "b"}} {
				if initName == "symlinks" && bound != nil {
					continue // kubelet binds what they lead to.
				}
				t.Run(fmt.Sprint(savedName, " over ", initName, bound), func(t *testing.T) {
					tree := Tree{Dir: treeFrom(t, fmt.Sprintf("sh -ec '%s' from-init", initScript)), Kind: Volume, Bound: bound}
					unpackAndRevert(t, tree, saved, savedDir, len(bound) == 0 || savedName == initName || len(bound) == 1 && sameType(t, savedDir, tree.Dir, bound[0]))
					require.Equal(t, untouched, describe(t, outside, 1))
				})
			}
		}
	}
}

func sameType(t *testing.T, dir, other, name string) bool {
	first, err := os.Lstat(dir + "/" + name)
	require.NoError(t, err)
	second, err := os.Lstat(other + "/" + name)
	require.NoError(t, err)
	return first.Mode().Type() == second.Mode().Type()
}

func unpackAndRevert(t *testing.T, tree Tree, saved *os.File, savedDir string, isPossible bool) {
	before := describe(t, tree.Dir, 1)
	backup := archiveOf(t, tree.Dir)
	for _, name := range tree.Bound {
		defer hold(t, tree.Dir+"/"+name)()
	}
	err := MakeRoom(t.Context(), tree, saved)
	if isPossible {
		require.NoError(t, err)
		require.NoError(t, Apply(t.Context(), tree, saved))
		require.Equal(t, describe(t, savedDir, 1), describe(t, tree.Dir, 1))
	} else {
		require.ErrorIs(t, err, ErrBound)
		require.Equal(t, before, describe(t, tree.Dir, 1))
	}
	for range 2 {
		require.NoError(t, Prune(t.Context(), tree, backup))
		require.NoError(t, Apply(t.Context(), tree, backup))
		require.Equal(t, before, describe(t, tree.Dir, 1))
	}
}

func TestFileWrittenInPlaceKeepsNothingOfTheOldOne(t *testing.T) {
	saved := treeFrom(t, "truncate -s 1M file; echo saved >shared")
	dir := treeFrom(t, "yes | head -c 2000000 >file; chmod 700 file; echo init >shared; ln shared own")
	require.NoError(t, unix.Setxattr(dir+"/file", "user.old", []byte("x"), 0))
	defer hold(t, dir+"/file")()
	require.NoError(t, Apply(t.Context(), Tree{Dir: dir, Kind: Volume, Bound: []string{"file"}}, archiveOf(t, saved)))
	require.Equal(t, "init\n", shell(t, dir, "cat own; rm own"))
	require.Equal(t, describe(t, saved, 1), describe(t, dir, 1))
}

func TestPruneKeepsADirectoryThatWasBoundAfterTheBackup(t *testing.T) {
	tree := Tree{Dir: t.TempDir(), Kind: Volume, Bound: []string{"a/logs", "file"}}
	backup := archiveOf(t, tree.Dir)
	shell(t, tree.Dir, "mkdir -p a/logs; touch a/logs/saved a/saved file")
	require.NoError(t, Prune(t.Context(), tree, backup))
	require.Equal(t, ".\n./a\n./a/logs\n", shell(t, tree.Dir, "find ."))
}

// A container that is not frozen keeps exchanging a directory and a file with symlinks.
func TestVolumeThatChangesLeadsNowhereElse(t *testing.T) {
	outside := treeFrom(t, "echo secret >file")
	untouched := describe(t, outside, 1)
	dir := treeFrom(t, fmt.Sprintf("mkdir dir; echo own | tee dir/file >file; ln -s %[1]s dir-link; ln -s %[1]s/file file-link", outside))
	saved := archiveOf(t, treeFrom(t, "mkdir dir; echo saved | tee dir/file >file"))
	tree := Tree{Dir: dir, Kind: Volume, Bound: []string{"file"}}
	stop := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				for _, name := range []string{dir + "/dir", dir + "/file"} {
					_ = unix.Renameat2(unix.AT_FDCWD, name, unix.AT_FDCWD, name+"-link", unix.RENAME_EXCHANGE)
				}
			}
		}
	}()
	archives := t.TempDir()
	for i := range 200 {
		_ = WriteVolume(t.Context(), fmt.Sprint(archives, "/", i), dir, 1<<20)
	}
	for range 200 {
		_ = os.Symlink(outside, dir+"/new")
		_ = unix.Renameat2(unix.AT_FDCWD, dir+"/new", unix.AT_FDCWD, dir+"/dir-link", unix.RENAME_EXCHANGE)
		_ = os.RemoveAll(dir + "/new")
		_ = MakeRoom(t.Context(), tree, saved)
		_ = Apply(t.Context(), tree, saved)
		_ = Prune(t.Context(), tree, saved)
	}
	close(stop)
	<-stopped
	// Any of those may have lost its race. None may fail without one.
	require.NoError(t, Prune(t.Context(), tree, saved))
	require.NoError(t, Apply(t.Context(), tree, saved))
	require.NoError(t, WriteVolume(t.Context(), archives+"/last", dir, 1<<20))
	require.Equal(t, "saved\nsaved\n", shell(t, archives, "tar -xOf last"))
	require.Empty(t, shell(t, archives, "grep -l secret * || true"))
	require.Equal(t, untouched, describe(t, outside, 1))
}

func TestBoundFileThatIsRunningIsRefused(t *testing.T) {
	tree := Tree{Dir: treeFrom(t, "cp /bin/sleep sleep; mkdir dir"), Kind: Volume, Bound: []string{"dir", "sleep"}}
	require.NoError(t, CheckWritable(tree))
	running := exec.CommandContext(t.Context(), tree.Dir+"/sleep", "1000")
	require.NoError(t, running.Start())
	t.Cleanup(func() { _ = running.Wait() })
	require.ErrorIs(t, CheckWritable(tree), ErrBound)
}

func TestFileThatIsOpenElsewhereKeepsItsContent(t *testing.T) {
	tree := Tree{Dir: treeFrom(t, "echo old >library"), Kind: Volume}
	held, err := os.Open(tree.Dir + "/library")
	require.NoError(t, err)
	defer held.Close()
	saved := archiveOf(t, treeFrom(t, "echo new >library"))
	require.NoError(t, MakeRoom(t.Context(), tree, saved))
	require.NoError(t, Apply(t.Context(), tree, saved))
	content, err := io.ReadAll(held)
	require.NoError(t, err)
	require.Equal(t, "old\nnew\n", string(content)+shell(t, tree.Dir, "cat library"))
}
