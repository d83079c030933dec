package format

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

const pages = "containers/0/checkpoint/pages-1.img"

func completed(t testing.TB, size int64) string {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(pages)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, pages), []byte("start"), 0o644))
	require.NoError(t, os.Truncate(filepath.Join(dir, pages), size))
	require.NoError(t, Complete(t.Context(), dir, &Manifest{ID: "one", Containers: []Container{{Name: "app"}}}))
	return dir
}

func open(t *testing.T, dir string) *Checkpoint {
	c, err := Open(dir)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func overwrite(t *testing.T, dir string, offset int64) {
	f, err := os.OpenFile(filepath.Join(dir, pages), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte{1}, offset)
	require.NoError(t, err)
	require.NoError(t, f.Close())
}

func TestDamageIsFoundInEveryChunk(t *testing.T) {
	for _, offset := range []int64{0, chunkBytes - 1, chunkBytes} {
		dir := completed(t, chunkBytes+1)
		c := open(t, dir)
		verified, err := c.VerifyFile(t.Context(), pages)
		require.NoError(t, err)

		overwrite(t, dir, offset)
		_, err = verified.Open()
		require.ErrorContains(t, err, "changed after it was checked")
		_, err = c.VerifyFile(t.Context(), pages)
		require.Equal(t, codes.DataLoss, fault.Code(err))
	}
}

func TestFileThatIsOpenForWritingIsRefused(t *testing.T) {
	dir := completed(t, 10)
	writer, err := os.OpenFile(filepath.Join(dir, pages), os.O_RDWR, 0)
	require.NoError(t, err)
	defer writer.Close()
	_, err = open(t, dir).VerifyFile(t.Context(), pages)
	require.ErrorContains(t, err, "open for writing")
}

func TestDiscardRemovesOnlyItsOwnCheckpoint(t *testing.T) {
	dir := completed(t, 10)
	require.NoError(t, os.WriteFile(dir+"/notes", nil, 0o600))
	require.NoError(t, Discard(dir, "another"))
	require.FileExists(t, filepath.Join(dir, pages))
	require.NoError(t, Discard(dir, "one"))
	left, _ := filepath.Glob(dir + "/*")
	require.Equal(t, []string{dir + "/notes"}, left)
}

func TestManifestIsRefused(t *testing.T) {
	good, err := os.ReadFile(filepath.Join(completed(t, 10), ManifestFile))
	require.NoError(t, err)
	for _, c := range []struct{ old, edited, word string }{
		{old: `"version":2`, edited: `"version":3`, word: "upgrade cri-shim"},
		{old: pages, edited: "../" + pages, word: "not allowed"},
		{old: pages, edited: "/etc/shadow", word: "not allowed"},
		{old: pages, edited: "containers/0/checkpoint/..", word: "not allowed"},
		{old: `"size":10`, edited: `"size":-1`, word: "size -1"},
		{old: `"size":10`, edited: `"size":99999999999`, word: "1 checksums"},
		{old: `"name":"app"`, edited: `"name":""`, word: "empty"},
		{old: `"files"`, edited: `"volumes":[{"mounts":[{"container":"x"}]}],"files"`, word: "unknown container"},
	} {
		_, err := parseManifest(bytes.Replace(good, []byte(c.old), []byte(c.edited), 1))
		require.ErrorContains(t, err, c.word)
	}
}

func FuzzManifest(f *testing.F) {
	good, err := os.ReadFile(filepath.Join(completed(f, 10), ManifestFile))
	require.NoError(f, err)
	f.Add(good)
	f.Add(bytes.Replace(good, []byte("checkpoint"), []byte("../.."), 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest(data)
		if err != nil {
			return
		}
		require.NotEmpty(t, m.Containers)
		require.GreaterOrEqual(t, m.Size(), int64(0))
		for _, file := range m.Files {
			require.True(t, filepath.IsLocal(file.Path) && filepath.Clean(file.Path) == file.Path, file.Path)
		}
	})
}
