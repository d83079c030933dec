package wrapper

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestFilesInDevThatTheContainerHasReplacedAreNotOpened(t *testing.T) {
	dir := t.TempDir()
	dev, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer dev.Close()
	changes := filepath.Join(dir, hooksDir, "environment")
	require.NoError(t, dev.Mkdir(hooksDir, 0o755))
	require.NoError(t, unix.Mkfifo(changes, 0o600))
	require.NoError(t, unix.Mkfifo(dir+"/sysgenid", 0o600))

	require.NoError(t, advanceGeneration(dev))
	require.NoError(t, addEnvironmentChanges(dev, []byte("A=1\x00A=2\x00")))
	require.NoError(t, addEnvironmentChanges(dev, []byte("A=2\x00A=3\x00")))
	written, err := os.ReadFile(changes)
	require.NoError(t, err)
	require.Equal(t, "A=1\x00A=2\x00A=2\x00A=3\x00", string(written))

	require.NoError(t, dev.Rename(hooksDir, "volume"))
	require.NoError(t, dev.Symlink("volume", hooksDir))
	require.NoError(t, addEnvironmentChanges(dev, []byte("B\x00B=1\x00")))
	kept, err := dev.ReadFile("volume/environment")
	require.NoError(t, err)
	require.Equal(t, written, kept)
}
