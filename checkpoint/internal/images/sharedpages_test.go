package images

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyPagesThatBothHaveInTheSameAreaMayBeShared(t *testing.T) {
	span := func(first, after uint64) Run { return Run{Address: first, Length: after - first} }
	parent := savedMemory{
		areas: []Run{span(0, 10), span(10, 20), span(30, 40)},
		pages: &pageMap{runs: []Run{span(0, 4), span(6, 20), span(30, 40)}},
	}
	child := savedMemory{
		areas: []Run{span(0, 10), span(10, 21), span(30, 40)},
		pages: &pageMap{runs: []Run{span(2, 21), span(35, 36)}},
	}
	shared := union(nil, child.sharedWith(parent))
	require.Equal(t, []Run{span(2, 4), span(6, 10), span(35, 36)}, shared)
	require.Equal(t, []Run{span(2, 10), span(35, 36)}, union(shared, []Run{span(3, 6), span(7, 8)}))
}
