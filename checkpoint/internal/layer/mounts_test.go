//go:build root

package layer

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

func TestNoDeviceIsOpenedInAFilesPlace(t *testing.T) {
	dir := treeFrom(t, "mknod device c 1 3")
	plain, err := openTop(dir)
	require.NoError(t, err)
	defer plain.close()
	_, err = plain.openToRead("device")
	require.ErrorIs(t, err, ErrChanged)

	top, release, err := openTopToRead(dir)
	require.NoError(t, err)
	defer release()
	_, err = top.openToRead("device")
	require.ErrorIs(t, err, unix.EACCES)
}

// With metacopy, a file whose mode alone has changed is in the upper directory without its data.
func TestLayerHasTheDataOfAFileThatWasOnlyChmodded(t *testing.T) {
	dir := treeFrom(t, "mkdir lower upper work merged; echo image >lower/changed")
	merged := dir + "/merged"
	require.NoError(t, thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		options := fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,metacopy=on", dir)
		if err := unix.Mount("overlay", merged, "overlay", 0, options); err != nil {
			return err
		}
		return errors.Join(
			os.Chmod(merged+"/changed", 0o600),
			os.WriteFile(merged+"/new", []byte("own\n"), 0o600),
			WriteRootfs(t.Context(), dir+"/layer.tar", Overlay{Merged: merged, Upper: dir + "/upper"}, 1<<20),
		)
	}))
	require.Equal(t, "image\nown\n", shell(t, dir, "tar -xOf layer.tar changed; tar -xOf layer.tar new"))
}
