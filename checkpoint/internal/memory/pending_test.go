package memory

import (
	"flag"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPendingPagesAgreeWithAMap(t *testing.T) {
	const size = 64
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		pending := pendingPages{{Address: 0, Length: size, Offset: 100}}
		model := map[uint64]uint64{}
		for address := range uint64(size) {
			model[address] = 100 + address
		}
		forget := func(start, length uint64) {
			maps.DeleteFunc(model, func(address, _ uint64) bool { return address >= start && address < start+length })
		}
		place := rapid.Uint64Range(0, size)
		t.Repeat(map[string]func(*rapid.T){
			"drop": func(t *rapid.T) {
				start, length := place.Draw(t, "start"), place.Draw(t, "length")/8
				pending.drop(start, start+length)
				forget(start, length)
			},
			"move": func(t *rapid.T) {
				from, to, length := place.Draw(t, "from"), place.Draw(t, "to"), place.Draw(t, "length")/4
				pending.move(from, to, length)
				before := maps.Clone(model)
				forget(from, length)
				forget(to, length)
				for i := range length {
					if offset, ok := before[from+i]; ok {
						model[to+i] = offset
					}
				}
			},
			"": func(t *rapid.T) {
				have := map[uint64]uint64{}
				for address := range uint64(2 * size) {
					if run, ok := pending.at(address); ok {
						have[address] = run.Clip(address, address+1).Offset
					}
				}
				require.Equal(t, model, have)
			},
		})
	})
}

func TestLateReportOfAnUnmapSparesWhatMovedIn(t *testing.T) {
	const x, y, z, size = 100, 200, 300, 10
	for name, events := range map[string]func(*addressSpace){
		"another mremap's": func(s *addressSpace) {
			s.remap(move{from: x, to: y, length: size})
			s.remap(move{from: z, to: x, length: size})
			s.unmap(z, z+size)
			s.unmap(x, x+size)
		},
		"a munmap's": func(s *addressSpace) {
			s.remap(move{from: z, to: x, length: size})
			s.unmap(x, x+size)
			s.unmap(z, z+size)
		},
	} {
		s := &addressSpace{pending: pendingPages{{Address: x, Length: size}, {Address: z, Length: size, Offset: 7}}}
		events(s)
		run, _ := s.pending.at(x)
		require.EqualValues(t, 7, run.Offset, name)
		s.unmap(x, x+size)
		_, isPending := s.pending.at(x)
		require.False(t, isPending, "a later one counts")
	}
}
