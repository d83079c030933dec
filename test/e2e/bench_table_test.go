//go:build e2e && bench

package e2e

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// sample is several measurements of one thing.
type sample []time.Duration

func (s sample) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(math.RoundToEven(q*float64(len(s)-1)))]
}

func (s sample) String() string {
	unit, name := float64(time.Millisecond), "ms"
	if s.quantile(0.5) < 2*time.Millisecond {
		unit, name = float64(time.Microsecond), "µs"
	}
	in := func(q float64) string {
		return fmt.Sprintf("%.*f", map[bool]int{true: 1}[float64(s.quantile(q)) < 20*unit], float64(s.quantile(q))/unit)
	}
	return fmt.Sprintf("%s %s (%s–%s)", in(0.5), name, in(0.25), in(0.75))
}

// interleave takes turns, and starts each round with the next one, so that drift favours none.
func interleave(rounds int, measures ...func() time.Duration) []sample {
	samples := make([]sample, len(measures))
	for round := range rounds {
		for turn := range measures {
			i := (round + turn) % len(measures)
			samples[i] = append(samples[i], measures[i]())
		}
	}
	return samples
}

func timeOf(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

type bar struct {
	what          string
	ratio, target float64
}

var bars []bar

// report prints a row of the table in docs/performance.md, and draws the chart again.
func report(b *testing.B, what string, ours sample, beside string, peer sample, target float64) {
	ratio := float64(ours.quantile(0.5)) / float64(peer.quantile(0.5))
	fmt.Printf("\n| %s | %s | %s | %s | %.2f | %.2f, %s |\n", what, ours, beside, peer, ratio, target, map[bool]string{true: "met", false: "**missed**"}[ratio <= target])
	bars = append(bars, bar{strings.ReplaceAll(what, "`", ""), ratio, target})
	if err := os.WriteFile(os.Getenv("CRI_SHIM_CHART"), chart(), 0o644); err != nil {
		b.Fatal(err)
	}
}

// chart draws each ratio as a share of its target, so that one line marks them all.
func chart() []byte {
	const left, full, row = 330, 240, 24
	height := row*len(bars) + 40
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="820" height="%d" font-family="sans-serif" font-size="13"><rect width="100%%" height="100%%" fill="white"/>`+"\n", height)
	for i, b := range bars {
		y, width := 30+row*i, full*min(b.ratio/b.target, 1.6)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%[2]d">%.2[9]f of %.2[10]f</text>`+"\n",
			left-8, y+13, b.what, left, y, width, map[bool]string{true: "#4a90c2", false: "#d9803a"}[b.ratio <= b.target], left+max(width, full)+6, b.ratio, b.target)
	}
	return fmt.Appendf(svg, `<path d="M%d 24V%d" stroke="black"/><text x="%[1]d" y="17" text-anchor="middle">target: shorter is better</text></svg>`+"\n", left+full, height-10)
}
