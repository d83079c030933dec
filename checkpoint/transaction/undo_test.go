package transaction

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

func TestVolumeIsEmptiedIfAPowerCutLostItsBackup(t *testing.T) {
	volume := t.TempDir()
	require.NoError(t, os.WriteFile(volume+"/half", []byte("unpack"), 0o600))
	finish := func(boot string) (*podstate.Pod, error) {
		pod := podstate.New("id", boot, podstate.WarmStart, nil, time.Now())
		pod.Undo = []podstate.UndoStep{{Kind: podstate.RevertVolume, ContainerID: "gone", Volume: &podstate.VolumeBackup{Dir: volume, Archive: "/absent.tar"}}}
		tx := Transaction{stateDir: t.TempDir(), id: pod.ID}
		require.NoError(t, tx.create(pod))
		return tx.FinishUndo(t.Context())
	}

	_, err := finish(statefile.BootID())
	require.Error(t, err, "within a boot, the init containers do not run again")
	require.NotErrorIs(t, err, podstate.ErrGone)
	require.FileExists(t, volume+"/half")

	pod, err := finish("an earlier boot")
	require.NoError(t, err)
	require.Empty(t, pod.Undo)
	require.NoFileExists(t, volume+"/half")
}
