package format

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// What Complement leaves out, CRIU would read as zeros.
func TestEveryByteIsInAnExtentOrInTheComplement(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	extent := rapid.Custom(func(t *rapid.T) Extent {
		return Extent{Offset: rapid.Int64Range(0, 40).Draw(t, "offset"), Length: rapid.Int64Range(0, 10).Draw(t, "length")}
	})
	covered := func(extents []Extent) map[int64]bool {
		bytes := map[int64]bool{}
		for _, e := range extents {
			for offset := e.Offset; offset < e.End(); offset++ {
				bytes[offset] = true
			}
		}
		return bytes
	}
	rapid.Check(t, func(t *rapid.T) {
		extents := rapid.SliceOf(extent).Draw(t, "extents")
		size := rapid.Int64Range(0, 45).Draw(t, "size")
		given := covered(extents)
		rest := covered(Complement(extents, size))
		for offset := range int64(60) {
			require.Equal(t, offset < size && !given[offset], rest[offset], offset)
		}
	})
}
