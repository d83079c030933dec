package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// treeFrom makes a directory with a shell script.
func treeFrom(t *testing.T, script string) string {
	t.Helper()
	dir := t.TempDir()
	shell(t, dir, script)
	return dir
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func archiveOf(t *testing.T, dir string) *os.File {
	t.Helper()
	dest := filepath.Join(t.TempDir(), "volume.tar")
	require.NoError(t, WriteVolume(t.Context(), dest, dir, 1<<20))
	f, err := os.Open(dest)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// describe lists all that an archive should keep of a tree. Times are cut to the precision.
func describe(t *testing.T, dir string, precision time.Duration) (lines []string) {
	t.Helper()
	require.NoError(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == dir {
			return err
		}
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(name, &stat))
		target, _ := os.Readlink(name)
		line := fmt.Sprintf("%q %v %d:%d %v %q", name[len(dir):], info.Mode(), stat.Uid, stat.Gid, info.ModTime().Truncate(precision), target)
		if info.Mode().IsRegular() {
			f, err := os.Open(name)
			require.NoError(t, err)
			defer f.Close()
			xattrs, xattrErr := readXattrs(int(f.Fd()))
			extents, extentErr := findExtents(int(f.Fd()), stat.Size)
			require.NoError(t, errors.Join(xattrErr, extentErr))
			line += fmt.Sprint(" ", stat.Nlink, " ", stat.Size, " ", xattrs)
			for _, part := range extents {
				data, err := io.ReadAll(io.NewSectionReader(f, part.offset, part.length))
				require.NoError(t, err)
				line += fmt.Sprintf(" %v %q", part, bytes.TrimRight(data, "\x00"))
			}
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// variedTree has names and numbers on both sides of what a header's fields hold, and holes in every position.
func variedTree(t *testing.T) string {
	dir := treeFrom(t, `
		long=$(printf %099d 0); mkdir -p $long/$long/$long; for name in ${long}1 ${long}12 $long/$long/1 $long/$long/$long/2; do echo x >$name; done
		ln -s $long/$long soft; ln $long/$long/1 hard; mkfifo fifo; echo x >"$(printf 'odd \377\nname')"; : >empty; chmod 4751 empty
		touch -d @-1.25 old; touch -d @9000000000.5 future
		put() { printf data | dd of=$1 bs=1 seek=$2 conv=notrunc status=none; }
		truncate -s 1T only-hole; put hole-first 1000001; put hole-last 0; truncate -s 10000001 hole-last
		for offset in 0 100000 20000000000; do put $long/$long/holes $offset; done; ln $long/$long/holes same-holes`)
	if os.Getuid() == 0 {
		require.NoError(t, os.Lchown(dir+"/soft", 3_000_000_000, 2_097_152))
	}
	return dir
}

func TestTreeSurvivesTheRoundTrip(t *testing.T) {
	dir := variedTree(t)
	require.NoError(t, unix.Setxattr(dir+"/hole-first", "user.note", []byte("a=\x00\n"), 0))
	require.Less(t, Size(dir), int64(1<<20))
	clone := t.TempDir()
	require.NoError(t, Apply(t.Context(), Tree{Dir: clone, Kind: Volume}, archiveOf(t, dir)))
	require.Equal(t, describe(t, dir, 1), describe(t, clone, 1))
}

func TestOrdinaryTarsReadAnArchive(t *testing.T) {
	dir := variedTree(t)
	archive := archiveOf(t, dir)
	clone := treeFrom(t, "tar -xpf "+archive.Name())
	require.Equal(t, describe(t, dir, time.Second), describe(t, clone, time.Second))

	entries := tar.NewReader(archive)
	for header, err := entries.Next(); !errors.Is(err, io.EOF); header, err = entries.Next() {
		require.NoError(t, err)
		info, err := os.Lstat(filepath.Join(dir, header.Name))
		require.NoError(t, err)
		require.True(t, header.Typeflag != tar.TypeReg || header.Size == info.Size(), header.Name)
	}
}

// Format version 1 was written with archive/tar.
func TestArchiveOfFormatVersion1Unpacks(t *testing.T) {
	long := strings.Repeat("é", 70)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range []tar.Header{
		{Typeflag: tar.TypeDir, Name: long + "/", Mode: 0o750, ModTime: time.Unix(5, 120)},
		{Typeflag: tar.TypeReg, Name: long + "/file", Mode: 0o640, Size: 4, ModTime: time.Unix(-2, 750_000_000), PAXRecords: map[string]string{xattrRecord + "user.note": "kept"}},
		{Typeflag: tar.TypeLink, Name: "hard", Linkname: long + "/file"},
	} {
		header.Format = tar.FormatPAX
		header.Uid = os.Getuid()
		header.Gid = os.Getgid()
		require.NoError(t, w.WriteHeader(&header))
		_, err := w.Write([]byte("data")[:header.Size])
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())

	want := treeFrom(t, fmt.Sprintf("mkdir -m 750 %[1]s; printf data >hard; chmod 640 hard; ln hard %[1]s/file; touch -d @-1.25 hard; touch -d @5.00000012 %[1]s", long))
	require.NoError(t, unix.Setxattr(want+"/hard", "user.note", []byte("kept"), 0))
	clone := t.TempDir()
	require.NoError(t, Apply(t.Context(), Tree{Dir: clone, Kind: Volume}, bytes.NewReader(archive.Bytes())))
	require.Equal(t, describe(t, want, 1), describe(t, clone, 1))
}

// sparseArchive has one file of 4,000 bytes, with a map of holes given as words.
func sparseArchive(holeMap string, storedBytes int) []byte {
	text := strings.ReplaceAll(holeMap, " ", "\n") + "\n"
	body := make([]byte, int64(len(text))+padding(int64(len(text)))+int64(storedBytes))
	copy(body, text)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	// archive/tar leaves out records with the real names.
	records := map[string]string{"GNU.spXrse.major": "1", "GNU.spXrse.minor": "0", "GNU.spXrse.realsize": "4000"}
	_ = w.WriteHeader(&tar.Header{Name: "file", Size: int64(len(body)), PAXRecords: records})
	_, _ = w.Write(body)
	_ = w.Close()
	return bytes.ReplaceAll(archive.Bytes(), []byte("spXrse"), []byte("sparse"))
}

func TestCheckRefusesABadMapOfHoles(t *testing.T) {
	check := func(archive []byte) error { return Check(t.Context(), bytes.NewReader(archive), Volume) }
	good := sparseArchive("2 0 512 3584 416", 928)
	require.NoError(t, check(good))
	require.ErrorIs(t, check(good[:len(good)-1500]), io.ErrUnexpectedEOF)
	require.ErrorContains(t, check(bytes.Replace(good, []byte("major=1"), []byte("major=0"), 1)), "unknown sparse format")

	for name, archive := range map[string][]byte{
		"out of order":          sparseArchive("2 1024 512 0 512", 1024),
		"overlapping":           sparseArchive("2 0 1024 512 512", 1536),
		"past the end":          sparseArchive("1 3584 512", 512),
		"overflowing":           sparseArchive("1 512 9223372036854775296", 512),
		"negative":              sparseArchive("1 -512 512", 512),
		"less than a block":     sparseArchive("1 0 1", 1),
		"more than is stored":   sparseArchive("1 0 1024", 512),
		"less than is stored":   sparseArchive("1 0 512", 1024),
		"shorter than it says":  sparseArchive("3 0 512", 512),
		"over the limit":        sparseArchive(fmt.Sprint(maxExtents+2)+strings.Repeat(" 0 0", maxExtents+2), 0),
		"a number without end":  sparseArchive("1 "+strings.Repeat("0", 1<<20)+" 512", 512),
		"a file of a bad size ": bytes.Replace(good, []byte("=4000"), []byte("=-400"), 1),
	} {
		require.ErrorIs(t, check(archive), errBadHoleMap, name)
	}
}

// FuzzDecoder compares the decoder with archive/tar, on whatever both accept.
func FuzzDecoder(f *testing.F) {
	f.Add(sparseArchive("2 0 512 3584 416", 928))
	f.Add(pack("d a; f a/" + strings.Repeat("b", 200) + "; s d .."))
	f.Fuzz(func(t *testing.T, data []byte) {
		theirs := tar.NewReader(bytes.NewReader(data))
		_ = scan(t.Context(), bytes.NewReader(data), Volume, func(e *entry) {
			require.LessOrEqual(t, dataBytes(e.extents), min(e.size, int64(len(data))))
			if header, err := theirs.Next(); err == nil {
				require.Equal(t, header.Size, e.size)
				require.Equal(t, header.Linkname, e.target)
			}
		})
	})
}
