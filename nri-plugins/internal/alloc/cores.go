package alloc

import (
	"cmp"
	"slices"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// census counts what a space has free.
type census struct {
	nodes []nodeCensus
	held  []int
	free  int
}

type nodeCensus struct {
	free int
	held bool
	// caches has those with a free CPU, best first.
	caches []*cacheCensus
}

type cacheCensus struct {
	cores []topology.Core
	// whole counts the free CPUs whose siblings are all free or held.
	free, whole int
	held        bool
}

func compareCaches(a, b *cacheCensus) int {
	if a.held != b.held {
		return map[bool]int{true: -1, false: 1}[a.held]
	}
	return cmp.Or(b.free-a.free, b.whole-a.whole)
}

func (s space) count(core topology.Core) (free, held int) {
	for _, cpu := range core {
		if s.held[cpu] {
			held++
		} else if s.free[cpu] {
			free++
		}
	}
	if s.fullCores && free+held < len(core) {
		free = 0
	}
	return free, held
}

func (s space) survey() *census {
	c := &census{nodes: make([]nodeCensus, len(s.Nodes))}
	for cpu, held := range s.held {
		if held {
			c.held = append(c.held, cpu)
		}
	}
	// Two allocations instead of hundreds: garbage collection is most of a placement's tail.
	counts, usable := make([]cacheCensus, 0, s.caches), make([]*cacheCensus, 0, s.caches)
	for i, node := range s.Nodes {
		n, first := &c.nodes[i], len(usable)
		for _, cache := range node.Caches {
			counted := s.surveyCache(cache)
			n.free, n.held = n.free+counted.free, n.held || counted.held
			if counted.free > 0 {
				counts = append(counts, counted)
				usable = append(usable, &counts[len(counts)-1])
			}
		}
		n.caches = usable[first:]
		slices.SortStableFunc(n.caches, compareCaches)
		c.free += n.free
	}
	return c
}

func (s space) surveyCache(cache topology.Cache) cacheCensus {
	c := cacheCensus{cores: cache.Cores}
	for _, core := range cache.Cores {
		free, held := s.count(core)
		c.free, c.held = c.free+free, c.held || held > 0
		if free+held == len(core) {
			c.whole += free
		}
	}
	return c
}

// fewestCaches takes the largest until one suffices for the rest. For that it
// takes the tightest fit that has whole cores, and so spares the roomy ones.
func (s space) fewestCaches(caches []*cacheCensus, count int) []*cacheCensus {
	slices.SortStableFunc(caches, compareCaches)
	for i, cache := range caches {
		if count > cache.free {
			count -= cache.free
			continue
		}
		last := cache
		for _, other := range caches[i+1:] {
			if other.free >= count && other.held == cache.held && cmp.Or(s.lacking(other.whole, count)-s.lacking(last.whole, count), other.free-last.free) < 0 {
				last = other
			}
		}
		return append(caches[:i], last)
	}
	return caches
}

// lacking counts the CPUs that could be on whole cores and are not.
func (s space) lacking(whole, count int) int { return max(0, count-count%s.threads-whole) }

// takeCores completes the cores that are held, then takes whole ones, then the
// odd threads of cores that are shared already, and breaks a core only last.
func (s space) takeCores(caches []*cacheCensus, count int) (cpus []int) {
	taken := make([]bool, s.size)
	for _, wanted := range []func(size, free, held int) bool{
		func(_, _, held int) bool { return held > 0 },
		func(size, free, _ int) bool { return free == s.threads && size <= count },
		func(size, free, _ int) bool { return free == size && size <= count },
		func(size, free, _ int) bool { return free < size },
		func(int, int, int) bool { return true },
	} {
		for _, cache := range caches {
			for _, core := range cache.cores {
				if free, held := s.count(core); count == 0 || free == 0 || !wanted(len(core), free, held) {
					continue
				}
				for _, cpu := range core {
					if count > 0 && s.free[cpu] && !s.held[cpu] && !taken[cpu] {
						cpus, taken[cpu], count = append(cpus, cpu), true, count-1
					}
				}
			}
		}
	}
	return cpus
}
