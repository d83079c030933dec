package runtime

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProbeCacheFollowsAnUpgrade(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	var cache probeCache[string]
	probes := 0
	get := func() string {
		answer, err := cache.get(path, func() (string, error) {
			probes++
			data, err := os.ReadFile(path)
			return string(data), err
		})
		require.NoError(t, err)
		return answer
	}

	_, err := cache.get(path, func() (string, error) { return "", errors.New("out of memory") })
	require.Error(t, err)
	require.Equal(t, "old", get(), "a failure is not remembered")
	require.Equal(t, "old", get())
	require.Equal(t, 1, probes)

	// A package may give every version of a file the same time.
	old, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path+".new", []byte("new"), 0o600))
	require.NoError(t, os.Chtimes(path+".new", old.ModTime(), old.ModTime()))
	require.NoError(t, os.Rename(path+".new", path))
	require.Equal(t, "new", get())
}
