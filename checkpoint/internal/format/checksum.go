package format

import (
	"context"
	"hash/crc32"
	"io"
	goruntime "runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// chunkBytes is how much one checksum covers. Chunks let several cores share a
// file, and CRC-32C runs at memory speed; it catches damage, not forgery.
const chunkBytes = 64 << 20

type readBuffer [256 << 10]byte

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	buffers    = sync.Pool{New: func() any { return new(readBuffer) }}
)

func chunkCount(size int64) int { return int((size + chunkBytes - 1) / chunkBytes) }

// checksums reads the first size bytes of f.
func checksums(ctx context.Context, f io.ReaderAt, size int64) ([]uint32, error) {
	const maxWorkers = 8
	sums := make([]uint32, chunkCount(size))
	var group errgroup.Group
	group.SetLimit(min(goruntime.NumCPU(), maxWorkers))
	for i := range sums {
		group.Go(fault.Contain(func() (err error) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			offset := int64(i) * chunkBytes
			sums[i], err = checksum(io.NewSectionReader(f, offset, min(chunkBytes, size-offset)))
			return err
		}))
	}
	return sums, group.Wait()
}

func checksum(r io.Reader) (uint32, error) {
	buffer := buffers.Get().(*readBuffer)
	defer buffers.Put(buffer)
	hash := crc32.New(castagnoli)
	_, err := io.CopyBuffer(hash, r, buffer[:])
	return hash.Sum32(), err
}
