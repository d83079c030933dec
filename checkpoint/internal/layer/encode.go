package layer

import (
	"archive/tar"
	"bufio"
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sparseStandIn is the name under which a tar that knows no sparse files unpacks one.
const sparseStandIn = "GNUSparseFile.0/data"

var zeroBlock [blockBytes]byte

// encoder writes a PAX tar. Its buffer keeps the first error, and returns it from every later write.
type encoder struct {
	out *bufio.Writer
	// block and records are the header that is being put together.
	block   [blockBytes]byte
	records []byte
}

func newEncoder(w io.Writer) *encoder {
	return &encoder{out: bufio.NewWriterSize(w, bufferBytes)}
}

// writeHeader writes all of an entry but its data.
func (c *encoder) writeHeader(e *entry) error {
	c.block = zeroBlock
	c.records = c.records[:0]
	var holeMap []byte
	switch {
	case e.isSparse():
		holeMap = encodeHoleMap(e.extents, e.size)
		c.setName(sparseStandIn)
		c.addRecord(sparseMajorRecord, "1")
		c.addRecord(sparseMinorRecord, "0")
		c.addRecord(sparseNameRecord, e.name)
		c.addRecord(sparseSizeRecord, strconv.FormatInt(e.size, 10))
	case e.kind == tar.TypeDir:
		c.setName(e.name + "/")
	default:
		c.setName(e.name)
	}
	c.setText(targetField, targetRecord, e.target)
	c.setNumber(uidField, uidRecord, int64(e.uid))
	c.setNumber(gidField, gidRecord, int64(e.gid))
	c.setNumber(sizeField, sizeRecord, int64(len(holeMap))+dataBytes(e.extents))
	c.setNumber(secondsField, timeRecord, e.modified.Sec)
	putOctal(nanosecondsField.of(c.block[:]), e.modified.Nsec)
	putOctal(modeField.of(c.block[:]), int64(e.mode))
	if err := c.addXattrs(e); err != nil {
		return err
	}

	if len(c.records) > 0 {
		c.writeRecords()
	}
	c.writeBlock(c.block[:], e.kind)
	_, err := c.out.Write(holeMap)
	return err
}

// setName spreads a long name over two fields if it can.
func (c *encoder) setName(name string) {
	if len(name) > nameField.width() {
		slash := strings.LastIndexByte(name[:min(len(name)-1, prefixField.width()+1)], '/')
		if slash > 0 && len(name)-slash-1 <= nameField.width() {
			copy(prefixField.of(c.block[:]), name[:slash])
			name = name[slash+1:]
		}
	}
	c.setText(nameField, pathRecord, name)
}

func (c *encoder) setText(f field, record, value string) {
	copy(f.of(c.block[:]), value)
	if len(value) > f.width() {
		c.addRecord(record, value)
	}
}

func (c *encoder) setNumber(f field, record string, value int64) {
	if value < 0 || value >= 1<<(3*(f.width()-1)) {
		c.addRecord(record, strconv.FormatInt(value, 10))
		value = 0
	}
	putOctal(f.of(c.block[:]), value)
}

// putOctal leaves the last byte as the terminator.
func putOctal(dest []byte, value int64) {
	for i := len(dest) - 2; i >= 0; i-- {
		dest[i] = '0' + byte(value&7)
		value >>= 3
	}
}

func (c *encoder) addXattrs(e *entry) error {
	if len(e.xattrs) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(e.xattrs)) {
		if strings.Contains(key, "=") {
			return unsupported(e.name, `has an extended attribute with "=" in its name`)
		}
		c.addRecord(xattrRecord+key, e.xattrs[key])
	}
	if len(c.records) > maxRecordsBytes {
		return unsupported(e.name, "has over 1 MiB of extended attributes")
	}
	return nil
}

// addRecord adds "LENGTH KEY=VALUE\n", where the length counts its own digits.
func (c *encoder) addRecord(key, value string) {
	rest := " " + key + "=" + value + "\n"
	length := len(rest)
	for length != len(rest)+len(strconv.Itoa(length)) {
		length++
	}
	c.records = append(strconv.AppendInt(c.records, int64(length), 10), rest...)
}

func (c *encoder) writeRecords() {
	block := make([]byte, blockBytes)
	copy(nameField.of(block), "PaxHeaders.0/records")
	for _, f := range []field{modeField, uidField, gidField, secondsField} {
		putOctal(f.of(block), 0)
	}
	size := int64(len(c.records))
	putOctal(sizeField.of(block), size)
	c.writeBlock(block, tar.TypeXHeader)
	_, _ = c.out.Write(c.records)
	_, _ = c.out.Write(zeroBlock[:padding(size)])
}

func (c *encoder) writeBlock(block []byte, kind byte) {
	kindField.of(block)[0] = kind
	copy(magicField.of(block), magic)
	putOctal(checksumField.of(block), checksum(block))
	_, _ = c.out.Write(block)
}

// writeData copies the extents of an open file. It returns ErrChanged if the file has shrunk.
func (c *encoder) writeData(ctx context.Context, fd int, extents []extent) error {
	for _, part := range extents {
		for offset := part.offset; offset < part.end(); {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			n, err := c.copyChunk(fd, offset, part.end()-offset)
			if err != nil {
				return err
			}
			offset += int64(n)
		}
	}
	_, err := c.out.Write(zeroBlock[:padding(dataBytes(extents))])
	return err
}

// copyChunk reads straight into the output's buffer.
func (c *encoder) copyChunk(fd int, offset, maxBytes int64) (int, error) {
	if c.out.Available() == 0 {
		if err := c.out.Flush(); err != nil {
			return 0, err
		}
	}
	chunk := c.out.AvailableBuffer()[:min(int64(c.out.Available()), maxBytes)]
	n, err := unix.Pread(fd, chunk, offset)
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, ErrChanged
	}
	return c.out.Write(chunk[:n])
}

// finish ends the archive.
func (c *encoder) finish() error {
	_, _ = c.out.Write(zeroBlock[:])
	_, _ = c.out.Write(zeroBlock[:])
	return c.out.Flush()
}
