package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// pack reads lines such as "d name", "f name", "s name target" and "h name target".
func pack(script string) []byte {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	types := map[string]byte{"d": tar.TypeDir, "f": tar.TypeReg, "s": tar.TypeSymlink, "h": tar.TypeLink, "c": tar.TypeChar}
	for line := range strings.SplitSeq(script, ";") {
		fields := append(strings.Fields(line), "", "", "")
		_ = w.WriteHeader(&tar.Header{Typeflag: types[fields[0]], Name: fields[1], Linkname: fields[2], Mode: 0o755})
	}
	_ = w.Close()
	return buffer.Bytes()
}

var escapes = []string{
	"f ../canary", "f /canary", "d a; f a/../../canary", "d ..", "f missing/file",
	"s door ..; f door/canary", "d door; s door ..; f door/canary", "h link ../canary", "s soft ../canary; h link soft",
	"f .wh...", "f .wh..", "f .wh.", "d a; f a/.wh...", "d a; f .wh.a; f a/file", "f .wh.a; f a/file", "c null",
}

func TestCheckRefusesWhatCouldReachOutside(t *testing.T) {
	for _, script := range escapes {
		require.Error(t, Check(t.Context(), bytes.NewReader(pack(script)), Rootfs), script)
	}
	require.NoError(t, Check(t.Context(), bytes.NewReader(pack("d a; f a/.wh..wh..opq; f a/x; h y a/x; s z /etc; f .wh.gone")), Rootfs))
	require.NoError(t, Check(t.Context(), bytes.NewReader(pack("f a; d .wh.a; f .wh.a/x")), Volume))

	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "d/", PAXRecords: map[string]string{xattrRecord + "trusted.overlay.redirect": "/etc"}}))
	require.ErrorContains(t, Check(t.Context(), bytes.NewReader(buffer.Bytes()), Rootfs), "trusted.overlay.redirect")
}

func TestWrittenVolumePassesTheCheck(t *testing.T) {
	dir := t.TempDir()
	dest := filepath.Join(t.TempDir(), "volume.tar")
	deep := filepath.Join(dir, strings.Repeat("long name \xff\n/", 20))
	require.NoError(t, errors.Join(os.MkdirAll(deep, 0o700), os.WriteFile(deep+"/.wh.file", []byte("data"), 0o600),
		os.Link(deep+"/.wh.file", dir+"/hard"), os.Symlink("/etc/shadow", dir+"/soft")))
	require.NoError(t, WriteVolume(t.Context(), dest, dir, 1<<20))
	data, err := os.ReadFile(dest)
	require.NoError(t, err)
	require.NoError(t, Check(t.Context(), bytes.NewReader(data), Volume))
	require.Equal(t, 1, bytes.Count(data, []byte("data\x00")), "a hard link is stored once")
}

// FuzzCheck unpacks what Check admits into a model, in the most trusting way, and looks for harm.
func FuzzCheck(f *testing.F) {
	for _, script := range append(escapes, "d a; f a/b; h c a/b; s d ..; f .wh.e") {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		_ = Check(t.Context(), strings.NewReader(script), Rootfs) // As raw bytes, it must not panic.
		data := pack(script)
		if Check(t.Context(), bytes.NewReader(data), Rootfs) != nil {
			return
		}
		// Each name maps to whether it is a real directory in a model of the tree.
		dirs := map[string]bool{"/root": true}
		entries := tar.NewReader(bytes.NewReader(data))
		for {
			header, err := entries.Next()
			if err != nil {
				return
			}
			path := filepath.Join("/root", header.Name)
			require.True(t, dirs[filepath.Dir(path)], "%q has no real parent", header.Name)
			if target, ok := strings.CutPrefix(filepath.Base(path), whiteoutPrefix); ok {
				deleted := filepath.Join(filepath.Dir(path), target)
				require.Equal(t, filepath.Dir(path), filepath.Dir(deleted), "%q deletes above itself", header.Name)
				dirs[deleted] = false
				continue
			}
			if header.Typeflag == tar.TypeLink {
				require.True(t, dirs[filepath.Dir(filepath.Join("/root", header.Linkname))], "%q links outside", header.Name)
			}
			dirs[path] = header.Typeflag == tar.TypeDir
		}
	})
}
