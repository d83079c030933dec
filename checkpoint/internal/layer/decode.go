package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

var errBadHeader = errors.New("the archive has an invalid header")

// decoder reads a PAX tar that nobody vouches for.
type decoder struct {
	file    io.ReadSeeker
	in      *bufio.Reader
	checker *checker
	// position is how far in has been consumed, and nextHeader where the current entry ends.
	position, nextHeader int64
	fileBytes            int64
	block                [blockBytes]byte
}

// newDecoder starts at the beginning of the file.
func newDecoder(file io.ReadSeeker, kind Kind) (*decoder, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	_, err = file.Seek(0, io.SeekStart)
	return &decoder{file: file, in: bufio.NewReaderSize(file, bufferBytes), checker: newChecker(kind), fileBytes: size}, err
}

// next returns the next entry if the checker admits it, or io.EOF. The data of the one before need not have been read.
func (d *decoder) next() (*entry, error) {
	header, err := d.readHeader(nil)
	if err != nil {
		return nil, err
	}
	if header.kind() == tar.TypeXHeader {
		records, err := d.readRecords(header.storedBytes)
		if err != nil {
			return nil, err
		}
		header, err = d.readHeader(records)
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
	}
	e, err := header.entry()
	if err != nil {
		return nil, err
	}
	if err := d.findData(e, header); err != nil {
		return nil, fmt.Errorf("archive entry %.200q %w", e.name, err)
	}
	return e, d.checker.admit(e)
}

// readHeader reads the block that follows the current entry. The result is valid until the next call.
func (d *decoder) readHeader(records map[string]string) (*header, error) {
	if err := d.skipTo(d.nextHeader); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(d.in, d.block[:]); err != nil {
		return nil, err
	}
	d.position += blockBytes
	if d.block == zeroBlock {
		return nil, io.EOF
	}
	h := &header{block: d.block[:], records: records}
	isIntact := h.octal(checksumField) == checksum(h.block) && string(magicField.of(h.block)) == magic
	size := h.number(sizeField, sizeRecord, math.MaxInt64)
	if !isIntact || h.isInvalid {
		return nil, errBadHeader
	}
	if size > d.fileBytes-d.position-padding(size) {
		return nil, io.ErrUnexpectedEOF
	}
	h.storedBytes = size
	d.nextHeader = d.position + size + padding(size)
	return h, nil
}

func (d *decoder) skipTo(position int64) (err error) {
	distance := position - d.position
	d.position = position
	if distance <= int64(d.in.Buffered()) {
		_, err = d.in.Discard(int(distance))
		return err
	}
	_, err = d.file.Seek(position, io.SeekStart)
	d.in.Reset(d.file)
	return err
}

// readRecords reads the lines "LENGTH KEY=VALUE\n" that follow a PAX header.
func (d *decoder) readRecords(size int64) (map[string]string, error) {
	if size > maxRecordsBytes {
		return nil, errBadHeader
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(d.in, data); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	d.position += size
	records := map[string]string{}
	for len(data) > 0 {
		digits, _, _ := bytes.Cut(data, []byte(" "))
		length, err := strconv.Atoi(string(digits))
		if err != nil || length < len(digits)+2 || length > len(data) || data[length-1] != '\n' {
			return nil, errBadHeader
		}
		key, value, ok := bytes.Cut(data[len(digits)+1:length-1], []byte("="))
		if !ok {
			return nil, errBadHeader
		}
		records[string(key)] = string(value)
		data = data[length:]
	}
	return records, nil
}

// findData sets the entry's size and extents, and moves on to the first byte of data.
func (d *decoder) findData(e *entry, h *header) (err error) {
	switch {
	case e.kind != tar.TypeReg && (h.storedBytes > 0 || h.isSparse()):
		return errors.New("has data and is not a regular file")
	case !h.isSparse():
		e.size = h.storedBytes
		e.extents = wholeFile(e.size)
		return nil
	case h.records[sparseMajorRecord] != "1" || h.records[sparseMinorRecord] != "0":
		return errors.New("is in an unknown sparse format")
	}
	e.size, err = strconv.ParseInt(h.records[sparseSizeRecord], 10, 64)
	if err != nil || e.size < 0 {
		return errBadHoleMap
	}
	holeMap := holeMapReader{in: d.in}
	e.extents, err = holeMap.read(e.size)
	if err != nil {
		return err
	}
	d.position += holeMap.bytesRead
	mapPadding := padding(holeMap.bytesRead)
	if dataBytes(e.extents) != h.storedBytes-holeMap.bytesRead-mapPadding {
		return errBadHoleMap
	}
	return d.skipTo(d.position + mapPadding)
}

// copyData writes the current entry's extents to an open file.
func (d *decoder) copyData(ctx context.Context, fd int, extents []extent) error {
	for _, part := range extents {
		for offset := part.offset; offset < part.end(); {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if _, err := d.in.Peek(1); err != nil {
				return fmt.Errorf("read the archive: %w", err)
			}
			chunk, _ := d.in.Peek(int(min(int64(d.in.Buffered()), part.end()-offset)))
			n, err := unix.Pwrite(fd, chunk, offset)
			if err != nil {
				return err
			}
			if err := d.skipTo(d.position + int64(n)); err != nil {
				return err
			}
			offset += int64(n)
		}
	}
	return nil
}

// forEach calls visit for each entry that is left.
func (d *decoder) forEach(ctx context.Context, visit func(*entry) error) error {
	for ctx.Err() == nil {
		e, err := d.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
