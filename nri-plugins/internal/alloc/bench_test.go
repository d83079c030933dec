package alloc

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology/topologytest"
)

// BenchmarkPlace churns 1,024 CPUs in 64 nodes. One need in twenty is for up to half the machine.
func BenchmarkPlace(b *testing.B) {
	l, err := NewLedger(topologytest.Machine(64, 2, 4, 2), nil, false)
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 1))
	var times []time.Duration
	for b.Loop() {
		need := Need{CPUs: 1 + random.IntN(16), Memory: 1 << 20, Policy: Restricted}
		pod := strconv.Itoa(random.IntN(60))
		if random.IntN(20) == 0 {
			need.CPUs = 1 + random.IntN(512)
			need.Policy = BestEffort
			pod = "large"
		}
		l.RemovePod(pod)
		start := time.Now()
		if l.Place(pod, Pod{}, "app", "id", need) == nil {
			times = append(times, time.Since(start))
		}
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)*99/100].Microseconds()), "p99-µs")
}
