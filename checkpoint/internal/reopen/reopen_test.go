package reopen

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// newContainer returns a container that runs as this test's user, without capabilities, and has a volume at /work.
func newContainer(t *testing.T) (_ *Guard, _ nodeView, work string) {
	work, rootfs, secret := t.TempDir(), t.TempDir(), t.TempDir()+"/kubernetes.io~secret/key"
	require.NoError(t, errors.Join(
		os.Mkdir(work+"/dir", 0o700), os.WriteFile(work+"/dir/file", nil, 0o400), unix.Mkfifo(work+"/fifo", 0o600),
		os.Symlink("dir", work+"/link"), os.Symlink("dir/file", work+"/file-link"), os.Mkdir(work+"/closed", 0),
		os.Mkdir(rootfs+"/run", 0o700), os.Symlink("/run", rootfs+"/var-run"), os.Symlink("/proc/self/fd/3", rootfs+"/magic"),
		os.MkdirAll(secret+"/v1", 0o700), os.Symlink("v1", secret+"/..data"),
	))
	groups, err := unix.Getgroups()
	require.NoError(t, err)
	table := mounts.Table{
		"/work":   {Destination: "/work", Type: "bind", Source: work},
		"/again":  {Destination: "/again", Type: "bind", Source: work},
		"/secret": {Destination: "/secret", Type: "bind", Source: secret},
		"/dev":    {Destination: "/dev", Type: "tmpfs"},
		"/proc":   {Destination: "/proc", Type: "proc"},
	}
	guard := &Guard{table: table, users: []Credentials{{UID: os.Geteuid(), GID: os.Getegid(), Groups: groups}}}
	return guard, nodeView{table: table, rootfs: rootfs}, work
}

func requireOutcome(t *testing.T, want, got error, name string) {
	t.Helper()
	require.ErrorIs(t, got, want, name)
	if want != nil {
		require.Equal(t, podstate.ByPod, podstate.CauseOf(got), name)
		require.ErrorContains(t, got, name)
	}
}

func TestPathsBeforeCRIURuns(t *testing.T) {
	guard, view, _ := newContainer(t)
	for saved, want := range map[images.Path]error{
		{Name: "/work/dir/file", Kind: unix.S_IFREG}:                                     nil,
		{Name: "/work/dir/file", Kind: unix.S_IFREG, Flags: unix.O_WRONLY}:               nil,
		{Name: "/work/missing", Kind: unix.S_IFREG}:                                      nil,
		{Name: "/work/link", Kind: unix.S_IFLNK, Flags: unix.O_PATH | unix.O_NOFOLLOW}:   nil,
		{Name: "/secret/..data/token", Kind: unix.S_IFREG}:                               nil,
		{Name: "/work/file-link", Kind: unix.S_IFREG}:                                    errSymlink,
		{Name: "/work/link/file", Kind: unix.S_IFREG}:                                    errSymlink,
		{Name: "/magic/file", Kind: unix.S_IFREG}:                                        errSymlink,
		{Name: "/work/fifo", Kind: unix.S_IFREG}:                                         errOtherKind,
		{Name: "/work/closed/file", Kind: unix.S_IFREG}:                                  errDenied,
		{Name: "/work/gone/too/file", Kind: unix.S_IFREG, IsDeleted: true}:               nil,
		{Name: "/work/file-link", Kind: unix.S_IFREG, IsDeleted: true}:                   nil,
		{Name: "/work/link/file", Kind: unix.S_IFREG, IsDeleted: true}:                   errSymlink,
		{Name: "/var-run/gone/file", Kind: unix.S_IFREG, IsDeleted: true}:                errSymlink,
		{Name: "/work/closed/dir/file", Kind: unix.S_IFREG, IsDeleted: true}:             errClosedDir,
		{Name: "/magic", Kind: unix.S_IFDIR, IsDeleted: true}:                            errOtherKind,
		{Name: "/run/link", Kind: unix.S_IFLNK, Flags: unix.O_NOFOLLOW, IsDeleted: true}: errDeletedSymlink,
	} {
		guard.paths = []images.Path{saved}
		requireOutcome(t, want, withActor(func(a actor) error { return guard.checkPaths(a, view, filepath.IsAbs) }), saved.Name)
	}
}

func TestSocketsAndWatchesGetPathsThatCRIUCanFollow(t *testing.T) {
	guard, view, _ := newContainer(t)
	for _, c := range []struct {
		check      func(actor, nodeView, string) (string, error)
		name, want string
		err        error
	}{
		{guard.checkSocket, "/var-run/socket", "/var-run/socket", nil},
		{guard.checkSocket, "/dev/log", "/dev/log", nil},
		{guard.checkSocket, "/work/link/socket", "/work/dir/socket", nil},
		{guard.checkSocket, "/magic/socket", "", errInKernelFS},
		{guard.checkSocket, "/proc/self/../../run/socket", "", errInKernelFS},
		{guard.checkWatch, "/secret/..data", "/secret/v1", nil},
		{guard.checkWatch, "/work/file-link", "", errSymlink},
		{guard.checkWatch, "/magic", "", errInKernelFS},
	} {
		var got string
		requireOutcome(t, c.err, withActor(func(a actor) (err error) {
			got, err = c.check(a, view, c.name)
			return err
		}), c.name)
		require.Equal(t, c.want, got)
	}
}

func TestSymlinksAreOffWhereAPodCanMakeThem(t *testing.T) {
	guard, _, _ := newContainer(t)
	saved := []*mnt.MntEntry{{MntId: new(uint32(1)), Mountpoint: new("/")}}
	for i, point := range []string{"/work", "/again", "/secret", "/dev", "/proc"} {
		saved = append(saved, &mnt.MntEntry{MntId: new(uint32(i + 2)), ParentMntId: new(uint32(1)), Mountpoint: &point, Flags: new(uint32(unix.MS_RDONLY))})
	}
	require.NoError(t, guard.turnSymlinksOff(saved))
	var off []string
	for _, m := range saved {
		if m.GetFlags() == unix.MS_RDONLY|unix.MS_NOSYMFOLLOW {
			off = append(off, m.GetMountpoint())
		}
	}
	require.Equal(t, []string{"/work", "/again", "/dev"}, off)
	require.NotEqual(t, saved[1].GetOptions(), saved[2].GetOptions(), "CRIU would set no flags on the second mount")
}

// This process stands for a restored one, whose volume is a directory at its own path.
func TestHeldFilesAreCheckedWhateverTheirPathsLeadTo(t *testing.T) {
	for name, c := range map[string]struct {
		change func(dir string) error
		want   error
	}{
		"unchanged":        {func(string) error { return nil }, nil},
		"swapped back":     {func(dir string) error { return os.Rename(dir+"/file", dir+"/marker") }, errMoved},
		"deleted":          {func(dir string) error { return os.Remove(dir + "/file") }, errMoved},
		"closed directory": {func(dir string) error { return os.Chmod(dir, 0) }, errDenied},
	} {
		t.Run(name, func(t *testing.T) {
			guard, _, work := newContainer(t)
			guard.table[work] = guard.table["/work"]
			held, err := os.Open(work + "/dir/file")
			require.NoError(t, err)
			defer held.Close()
			top, err := unix.Open(work, unix.O_PATH|unix.O_CLOEXEC, 0)
			require.NoError(t, err)
			var stat unix.Statx_t
			require.NoError(t, unix.Statx(top, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat))
			v := &verifier{
				Guard: guard, volumes: volumes{stat.Mnt_id: {point: work, top: top}},
				kinds: map[savedName]uint32{{name: held.Name()}: unix.S_IFREG}, allowed: map[grant]bool{},
			}
			defer v.volumes.close()

			require.NoError(t, c.change(work+"/dir"))
			defer func() { require.NoError(t, os.Chmod(work+"/dir", 0o700)) }()
			requireOutcome(t, c.want, withActor(func(a actor) error {
				v.actor = a
				return v.checkDescriptor(guard.users[0], holdings.Descriptor{Process: &holdings.Process{PID: os.Getpid()}, Number: int(held.Fd()), Target: held.Name()})
			}), work+"/dir/")
		})
	}
}
