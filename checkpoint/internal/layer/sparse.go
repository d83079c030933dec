package layer

import (
	"bufio"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxExtents bounds the hole map of one file.
const maxExtents = 1_000_000

var (
	errBadHoleMap     = errors.New("has an invalid map of its holes")
	errTooManyExtents = fmt.Errorf("has more than %d holes", maxExtents)
)

// extent is a run of data in a file.
type extent struct{ offset, length int64 }

func (e extent) end() int64 { return e.offset + e.length }

func wholeFile(size int64) []extent { return []extent{{length: size}} }

func dataBytes(extents []extent) (total int64) {
	for _, part := range extents {
		total += part.length
	}
	return total
}

// mayHaveHoles is false for a file that was allocated ahead of its writes. SEEK_HOLE would call
// that space a hole, and the clone would lose the guarantee that it can write there.
func mayHaveHoles(size, blocks int64) bool { return blocks*512 < size }

// findExtents asks the file system where an open file has data. Extents begin and end on
// the archive's blocks, as GNU tar needs, except at the end of the file.
func findExtents(fd int, size int64) (extents []extent, _ error) {
	for offset := int64(0); offset < size; {
		start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		}
		if err != nil {
			return nil, err
		}
		end, err := unix.Seek(fd, start, unix.SEEK_HOLE)
		if errors.Is(err, unix.ENXIO) || err == nil && end <= start {
			return nil, ErrChanged
		}
		if err != nil {
			return nil, err
		}
		if len(extents) == maxExtents {
			return nil, errTooManyExtents
		}
		start -= start % blockBytes
		offset = end + min(padding(end), size-end)
		extents = append(extents, extent{offset: start, length: offset - start})
	}
	return extents, nil
}

// encodeHoleMap writes GNU's format 1.0: the count, then each offset and length, a line each.
func encodeHoleMap(extents []extent, size int64) []byte {
	text := fmt.Appendf(nil, "%d\n", len(extents)+1)
	for _, part := range extents {
		text = fmt.Appendf(text, "%d\n%d\n", part.offset, part.length)
	}
	// GNU tar takes the file's size from an empty extent at its end.
	text = fmt.Appendf(text, "%d\n0\n", size)
	return append(text, zeroBlock[:padding(int64(len(text)))]...)
}

// holeMapReader reads what encodeHoleMap wrote, up to the padding.
type holeMapReader struct {
	in        *bufio.Reader
	bytesRead int64
}

// read accepts only extents that are in order and inside the file. They must be whole
// blocks, or a few bytes of an archive could take a page of the volume each.
func (r *holeMapReader) read(size int64) (extents []extent, _ error) {
	count, ok := r.number()
	if !ok || count > maxExtents+1 {
		return nil, errBadHoleMap
	}
	var previous extent
	for range count {
		offset, hasOffset := r.number()
		length, hasLength := r.number()
		if !hasOffset || !hasLength || offset < previous.end() || length > size-offset {
			return nil, errBadHoleMap
		}
		part := extent{offset: offset, length: length}
		isOnBlock := func(position int64) bool { return position%blockBytes == 0 || position == size }
		if !isOnBlock(part.offset) || !isOnBlock(part.end()) {
			return nil, errBadHoleMap
		}
		extents = append(extents, part)
		previous = part
	}
	return extents, nil
}

func (r *holeMapReader) number() (int64, bool) {
	const maxLineBytes = 20
	line, err := r.in.ReadSlice('\n')
	if err != nil || len(line) > maxLineBytes {
		return 0, false
	}
	r.bytesRead += int64(len(line))
	value, err := strconv.ParseUint(string(line[:len(line)-1]), 10, 63)
	return int64(value), err == nil
}
