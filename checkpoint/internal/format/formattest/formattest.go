// Package formattest makes checkpoints that hold no process, for tests.
package formattest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// Pages is the path of the one file that Write makes.
const Pages = "containers/0/checkpoint/pages-1.img"

// Write fills an empty directory.
func Write(t *testing.T, dir string, pages []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, Pages)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, Pages), pages, 0o600))
	require.NoError(t, format.Complete(t.Context(), dir, &format.Manifest{ID: rand.Text(), Containers: []format.Container{{Name: "app"}}}))
}
