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

// chunkSize is how much one checksum covers. Chunks let several cores share a
// file, and CRC-32C runs at memory speed; it catches damage, not forgery.
const chunkSize = 64 << 20

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	buffers    = sync.Pool{New: func() any { return new([256 << 10]byte) }}
)

func chunks(size int64) int { return int((size + chunkSize - 1) / chunkSize) }

// checksums reads the first size bytes of f.
func checksums(ctx context.Context, f io.ReaderAt, size int64) ([]uint32, error) {
	const maxWorkers = 8
	sums := make([]uint32, chunks(size))
	var group errgroup.Group
	group.SetLimit(min(goruntime.GOMAXPROCS(0), maxWorkers))
	for i := range sums {
		group.Go(fault.Contain(func() (err error) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			offset := int64(i) * chunkSize
			sums[i], err = checksum(io.NewSectionReader(f, offset, min(chunkSize, size-offset)))
			return err
		}))
	}
	return sums, group.Wait()
}

func checksum(r io.Reader) (uint32, error) {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	hash := crc32.New(castagnoli)
	_, err := io.CopyBuffer(hash, r, buffer[:])
	return hash.Sum32(), err
}
