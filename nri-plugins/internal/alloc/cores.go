package alloc

import (
	"cmp"
	"slices"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// availability counts what a space has free.
type availability struct {
	nodes []nodeAvailability
	held  []int
	free  int
}

type nodeAvailability struct {
	free int
	held bool
	// caches has those with a free CPU, best first.
	caches []*cacheAvailability
}

type cacheAvailability struct {
	cores []topology.Core
	// whole counts the free CPUs whose siblings are all free or held.
	free, whole int
	held        bool
}

// compareCaches puts the caches with held CPUs first, and then the emptiest.
func compareCaches(a, b *cacheAvailability) int {
	switch {
	case a.held && !b.held:
		return -1
	case b.held && !a.held:
		return 1
	}
	return cmp.Or(b.free-a.free, b.whole-a.whole)
}

func (s space) countCore(core topology.Core) (free, held int) {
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

func (s space) countAvailable() *availability {
	c := &availability{nodes: make([]nodeAvailability, len(s.Nodes))}
	for cpu, held := range s.held {
		if held {
			c.held = append(c.held, cpu)
		}
	}
	// Two allocations instead of hundreds: garbage collection is most of a placement's tail.
	counts := make([]cacheAvailability, 0, s.caches)
	usable := make([]*cacheAvailability, 0, s.caches)
	for i, node := range s.Nodes {
		n := &c.nodes[i]
		first := len(usable)
		for _, cache := range node.Caches {
			counted := s.countCache(cache)
			n.free += counted.free
			n.held = n.held || counted.held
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

func (s space) countCache(cache topology.Cache) cacheAvailability {
	c := cacheAvailability{cores: cache.Cores}
	for _, core := range cache.Cores {
		free, held := s.countCore(core)
		c.free += free
		c.held = c.held || held > 0
		if free+held == len(core) {
			c.whole += free
		}
	}
	return c
}

// fewestCaches takes the largest until one suffices for the rest. For that it
// takes the tightest fit that has whole cores, and so spares the roomy ones.
func (s space) fewestCaches(caches []*cacheAvailability, count int) []*cacheAvailability {
	slices.SortStableFunc(caches, compareCaches)
	for i, cache := range caches {
		if count > cache.free {
			count -= cache.free
			continue
		}
		last := cache
		for _, other := range caches[i+1:] {
			if other.free < count || other.held != cache.held {
				continue
			}
			moreSplit := s.splitCoreCPUs(other.whole, count) - s.splitCoreCPUs(last.whole, count)
			if moreSplit < 0 || moreSplit == 0 && other.free < last.free {
				last = other
			}
		}
		return append(caches[:i], last)
	}
	return caches
}

// splitCoreCPUs counts the CPUs that could be on whole cores and are not.
func (s space) splitCoreCPUs(whole, count int) int { return max(0, count-count%s.threads-whole) }

// takeCores completes the cores that are held, then takes whole ones, then the
// odd threads of cores that are shared already, and breaks a core only last.
func (s space) takeCores(caches []*cacheAvailability, count int) (cpus []int) {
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
				free, held := s.countCore(core)
				if count == 0 || free == 0 || !wanted(len(core), free, held) {
					continue
				}
				for _, cpu := range core {
					if count > 0 && s.free[cpu] && !s.held[cpu] && !taken[cpu] {
						cpus = append(cpus, cpu)
						taken[cpu] = true
						count--
					}
				}
			}
		}
	}
	return cpus
}
