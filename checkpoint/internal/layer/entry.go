package layer

import (
	"archive/tar"

	"golang.org/x/sys/unix"
)

// entry is one member of an archive. This package encodes and decodes entries itself,
// because archive/tar cannot write a file's holes, and reads them only as zeros.
type entry struct {
	// name has no slash at its end.
	name string
	// kind is one of archive/tar's type flags.
	kind byte
	// target is what a symlink or hard link leads to.
	target   string
	mode     uint32
	uid, gid uint32
	modified unix.Timespec
	xattrs   map[string]string
	// size includes the holes.
	size int64
	// extents are the parts of a regular file that the archive has. The rest is holes.
	extents []extent
}

// field is a part of a ustar header block.
type field struct{ start, end int }

func (f field) of(block []byte) []byte { return block[f.start:f.end] }
func (f field) width() int             { return f.end - f.start }

var (
	nameField     = field{0, 100}
	modeField     = field{100, 108}
	uidField      = field{108, 116}
	gidField      = field{116, 124}
	sizeField     = field{124, 136}
	secondsField  = field{136, 148}
	checksumField = field{148, 156}
	kindField     = field{156, 157}
	targetField   = field{157, 257}
	magicField    = field{257, 265}
	prefixField   = field{345, 500}
	// nanosecondsField is padding to other readers. A PAX record would triple the size of nearly every header.
	nanosecondsField = field{500, 512}
)

const (
	blockBytes = 512
	magic      = "ustar\x0000"

	// maxRecordsBytes bounds the PAX records of one entry, as archive/tar does.
	maxRecordsBytes = 1 << 20
	bufferBytes     = 256 << 10
)

// The keys of PAX records.
const (
	pathRecord   = "path"
	targetRecord = "linkpath"
	sizeRecord   = "size"
	uidRecord    = "uid"
	gidRecord    = "gid"
	timeRecord   = "mtime"
	xattrRecord  = "SCHILY.xattr."

	sparseRecord      = "GNU.sparse."
	sparseMajorRecord = sparseRecord + "major"
	sparseMinorRecord = sparseRecord + "minor"
	sparseNameRecord  = sparseRecord + "name"
	sparseSizeRecord  = sparseRecord + "realsize"
)

func (e *entry) isSparse() bool { return dataBytes(e.extents) < e.size }

// fileType is the S_IFMT part of the mode that the entry has once unpacked.
func (e *entry) fileType() uint32 {
	switch e.kind {
	case tar.TypeDir:
		return unix.S_IFDIR
	case tar.TypeSymlink:
		return unix.S_IFLNK
	case tar.TypeFifo:
		return unix.S_IFIFO
	}
	return unix.S_IFREG
}

// padding is what fills up the last block of so many bytes.
func padding(size int64) int64 { return -size & (blockBytes - 1) }

// checksum counts the checksum's own field as spaces.
func checksum(block []byte) int64 {
	sum := int64(' ' * checksumField.width())
	for _, b := range block[:checksumField.start] {
		sum += int64(b)
	}
	for _, b := range block[checksumField.end:] {
		sum += int64(b)
	}
	return sum
}
