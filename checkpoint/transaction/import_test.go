package transaction

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// importOld writes what the release leaves of a warm start of sandbox "s", with a plan from a failed attempt, and imports it.
func importOld(t *testing.T, warmRecord string) *podstate.Pod {
	dir := t.TempDir()
	boot := `"boot": "` + statefile.BootID() + `"`
	for name, data := range map[string]string{
		"warm/" + podstate.DigestUID("uid") + ".json": `{` + boot + `, "sandbox": "s", "ref": {"namespace": "shop", "name": "v1"}, ` + warmRecord + `}`,
		"restores/s/pod.json":                         `{` + boot + `, "identity": {"name": "cart", "namespace": "shop", "uid": "uid"}}`,
		"restores/s/failed/container.json":            `{"name": "app", "stepwise": true}`,
	} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(`{"version": 1, "data": `+data+`}`), 0o600))
	}
	OpenJournal(dir, nil, func(*podstate.Pod, podstate.Event) {})
	// The plans stay, so every later start imports them again.
	journal := OpenJournal(dir, nil, func(*podstate.Pod, podstate.Event) {})
	ids := journal.WarmStartsOf("uid")
	require.Len(t, ids, 1)
	pod, err := journal.Get(ids[0])
	require.NoError(t, err)
	return pod
}

func TestImportedPodThatWasBeingRefusedCanStillBeRestored(t *testing.T) {
	pod := importOld(t, `"starts": {}`)
	require.Equal(t, podstate.Admitted, pod.Phase)
	require.Empty(t, pod.Containers)
}

func TestImportedCloneHasRunThoughAnEarlierAttemptLeftItsPlan(t *testing.T) {
	pod := importOld(t, `"starts": {"app": 1}, "restored": true, "id": "X", "saved": ["app"]`)
	require.Equal(t, podstate.Warm, pod.Phase)
	require.True(t, pod.Containers["app"].HasRun())
}

func TestImportedColdPodIsClosedToCapture(t *testing.T) {
	pod := importOld(t, `"starts": {"app": 1}, "cold": "there is none", "outcome": "missing"`)
	require.Equal(t, podstate.Closed, pod.Phase)
	require.Equal(t, podstate.Missing, pod.Reason.Code)
	require.True(t, pod.Containers["app"].HasRun())
}
