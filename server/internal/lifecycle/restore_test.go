package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

func TestHookWaitsForAPreparedContainerOnlyUntilThatHasEnded(t *testing.T) {
	app := []container{{Name: "app", ID: "1"}}
	state := &podstate.Pod{Containers: map[string]*podstate.Container{"app": {Phase: podstate.Prepared, Attempt: podstate.Attempt{Name: "app", ID: "1"}}}}

	_, isKnown := restoredAmong(state, podspec.Hook{Container: "app"}, app, app)
	require.False(t, isKnown)
	restored, isKnown := restoredAmong(state, podspec.Hook{Container: "app"}, app, nil)
	require.True(t, isKnown)
	require.Empty(t, restored)
}
