package runtimehook_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

func TestEnvironmentChangesHaveOnlyTheNamedVariablesThatDiffer(t *testing.T) {
	saved := []string{"A=first", "A=old", "GONE=1", "SAME=1", "OTHER=1"}
	own := []string{"A=a=b\nc", "NEW=", "SAME=1", "OTHER=2"}
	changes := runtimehook.EnvironmentChanges(saved, own, []string{"SAME", "NEW", "GONE", "A", "A", "NEVER"})
	require.Equal(t, "A=old\x00A=a=b\nc\x00GONE=1\x00GONE\x00NEW\x00NEW=\x00", string(changes))
}
