package store

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReaderOfANamedCheckpointIsHeldToNoLimit(t *testing.T) {
	dir := t.TempDir()
	roomy := New(dir, Limits{})
	for _, name := range []string{"named", AutomaticPrefix + "x"} {
		require.NoError(t, save(t, roomy, name, 100, 0))
	}
	lease, err := New(dir, Limits{MaxSize: 1, MinFreePercent: 100}).Use(Ref{Namespace: "ns", Name: "named"})
	require.NoError(t, err)
	defer lease.Close()

	_, remove, err := lease.TempDir(100)
	require.NoError(t, err)
	remove()
	require.Len(t, names(t, roomy), 2)
}
