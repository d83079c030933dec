package layer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
)

// digester gives a file in a directory and its entry in an archive the same digest.
type digester struct {
	chunk, blocks []byte
}

// digest reads the entry's extents in order, each from the reader that data returns.
// A block of zeros counts for nothing, because file systems differ in which of those are holes.
func (d *digester) digest(ctx context.Context, e *entry, data func(extent) io.Reader) (string, error) {
	if d.chunk == nil {
		d.chunk = make([]byte, bufferBytes)
	}
	sum := sha256.New()
	fmt.Fprintf(sum, "%o %o %d %d %d %q\n", e.fileType(), e.mode, e.uid, e.gid, e.size, e.target)
	for _, part := range e.extents {
		content := data(part)
		for offset := part.offset; offset < part.end(); offset += bufferBytes {
			if ctx.Err() != nil {
				return "", context.Cause(ctx)
			}
			chunk := d.chunk[:min(bufferBytes, part.end()-offset)]
			_, err := io.ReadFull(content, chunk)
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return "", ErrChanged
			}
			if err != nil {
				return "", err
			}
			sum.Write(d.usedBlocks(chunk, offset))
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16]), nil
}

// usedBlocks returns each block that is not all zeros, after its offset. The result is valid until the next call.
func (d *digester) usedBlocks(chunk []byte, offset int64) []byte {
	d.blocks = d.blocks[:0]
	for block := range slices.Chunk(chunk, blockBytes) {
		if !bytes.Equal(block, zeroBlock[:len(block)]) {
			d.blocks = binary.LittleEndian.AppendUint64(d.blocks, uint64(offset))
			d.blocks = append(d.blocks, block...)
		}
		offset += blockBytes
	}
	return d.blocks
}
