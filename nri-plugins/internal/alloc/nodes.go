package alloc

import (
	"cmp"
	"slices"
)

// maxNodesCompared bounds the sum of the sizes of the sets that one placement compares,
// except that every single node is always tried.
const maxNodesCompared = 256

// choice is a set of nodes, by index, and the caches to take CPUs from.
type choice struct {
	nodes  []int
	caches []*cacheAvailability
	cost   cost
}

// cost ranks choices by its fields, in order. Less is better in each.
type cost struct {
	// lacksHugePages and lacksMemory are 1 if some would have to come from other nodes.
	lacksHugePages int
	lacksMemory    int
	// missedDevices counts the nodes of the container's devices that are not among the nodes.
	missedDevices int
	newCaches     int
	splitCoreCPUs int
	distance      int
	// freeCPUs prefers the tightest fit, which leaves the emptiest nodes for larger needs.
	freeCPUs int
}

func (c cost) less(other cost) bool {
	return cmp.Or(
		c.lacksHugePages-other.lacksHugePages,
		c.lacksMemory-other.lacksMemory,
		c.missedDevices-other.missedDevices,
		c.newCaches-other.newCaches,
		c.splitCoreCPUs-other.splitCoreCPUs,
		c.distance-other.distance,
		c.freeCPUs-other.freeCPUs,
	) < 0
}

// choose compares a few sets of nodes instead of all of them. One is known to
// have the fewest nodes and caches; the others are the neighbourhoods of each
// node, and win where they match it and are closer, or suit memory or devices better.
func (s space) choose(c *availability, need Need, extra int) choice {
	var held []int
	others := make([]int, 0, len(c.nodes))
	rest := extra
	for i, n := range c.nodes {
		if n.held {
			held = append(held, i)
			rest -= n.free
		} else if n.free > 0 {
			others = append(others, i)
		}
	}
	if rest <= 0 {
		return s.evaluate(c, held, need, extra)
	}
	count, floors := c.fewestNodes(others, rest)
	best := s.evaluate(c, slices.Concat(held, c.fewestCachesAcross(others, count, rest)), need, extra)
	// Large neighbourhoods overlap so much that a sample of them will do.
	stride := 1 + (count-1)*len(others)/maxNodesCompared
	for i := 0; i < len(others); i += stride {
		for _, floor := range floors {
			near, free := s.neighbourhood(c, others[i], count, floor)
			if free < rest {
				continue
			}
			other := s.evaluate(c, append(near, held...), need, extra)
			if other.cost.less(best.cost) {
				best = other
			}
			break
		}
	}
	return best
}

// fewestNodes counts the nodes that the CPUs take at the least. It also returns two lower bounds on a node's
// free CPUs: a node below the first is in no set of that count, and the second is that of the smallest node in the largest such set.
func (c *availability) fewestNodes(nodes []int, cpus int) (count int, floors []int) {
	for _, i := range slices.SortedFunc(slices.Values(nodes), func(a, b int) int { return c.nodes[b].free - c.nodes[a].free }) {
		count++
		if c.nodes[i].free >= cpus {
			return count, []int{cpus, c.nodes[i].free}
		}
		cpus -= c.nodes[i].free
	}
	return count, nil
}

// neighbourhood returns a node and those nearest to it, up to count, that have at least floor free CPUs.
func (s space) neighbourhood(c *availability, seed, count, floor int) (nodes []int, free int) {
	if c.nodes[seed].free < floor {
		return nil, 0
	}
	nodes = append(make([]int, 0, count), seed)
	free = c.nodes[seed].free
	for _, i := range s.nearest[seed] {
		if len(nodes) == count {
			break
		}
		if n := c.nodes[i]; i != seed && !n.held && n.free >= floor {
			nodes = append(nodes, i)
			free += n.free
		}
	}
	return nodes, free
}

// undominated drops each node that count others match or beat, cache for cache:
// a set that has it could swap it for one of them. That keeps the table small.
func (c *availability) undominated(nodes []int, count int) (kept []int) {
	for _, i := range slices.SortedStableFunc(slices.Values(nodes), func(a, b int) int { return c.nodes[b].free - c.nodes[a].free }) {
		dominating := 0
		for _, other := range kept {
			if c.nodes[other].covers(c.nodes[i]) {
				dominating++
			}
		}
		if dominating < count {
			kept = append(kept, i)
		}
	}
	return kept
}

// covers reports whether n offers as many CPUs as other in any number of caches.
func (n nodeAvailability) covers(other nodeAvailability) bool {
	lead := 0
	for i, cache := range other.caches {
		if i < len(n.caches) {
			lead += n.caches[i].free
		}
		lead -= cache.free
		if lead < 0 {
			return false
		}
	}
	return true
}

// fewestCachesAcross finds, among the sets of count nodes that have enough CPUs,
// one that needs the fewest caches. It is a knapsack over nodes, solved by a table.
func (c *availability) fewestCachesAcross(nodes []int, count, cpus int) []int {
	// A set is a list that runs backwards through the steps.
	type step struct{ node, previous int32 }
	type cell struct{ cpus, last int32 }
	nodes = c.undominated(nodes, count)
	widest := 0
	for _, i := range nodes {
		widest = max(widest, len(c.nodes[i].caches))
	}
	// most[n*width+k] has the most CPUs that n nodes offer in k caches.
	width := count*widest + 1
	most := make([]cell, (count+1)*width)
	steps := make([]step, 1, count*width)
	for seen, i := range nodes {
		for n := min(seen, count-1); n >= max(0, count-len(nodes)+seen); n-- {
			for k := n; k <= n*widest; k++ {
				from := most[n*width+k]
				if n > 0 && from.last == 0 {
					continue
				}
				for more, cache := range c.nodes[i].caches {
					from.cpus += int32(cache.free)
					to := &most[(n+1)*width+k+more+1]
					if from.cpus > to.cpus {
						*to = cell{cpus: from.cpus, last: int32(len(steps))}
						steps = append(steps, step{node: int32(i), previous: from.last})
					}
				}
			}
		}
	}
	full := most[count*width:]
	var set []int
	fewest := slices.IndexFunc(full, func(c cell) bool { return int(c.cpus) >= cpus })
	for at := full[fewest].last; at != 0; at = steps[at].previous {
		set = append(set, int(steps[at].node))
	}
	slices.Reverse(set)
	return set
}

// evaluate picks the caches for extra more CPUs on a set of nodes, and says how good the result is.
func (s space) evaluate(c *availability, nodes []int, need Need, extra int) choice {
	caches := make([]*cacheAvailability, 0, len(nodes)*(s.caches/len(s.Nodes)+1))
	total := cost{missedDevices: len(need.Near)}
	var memory int64
	for _, i := range nodes {
		caches = append(caches, c.nodes[i].caches...)
		memory += max(s.memory[i], 0)
		total.freeCPUs += c.nodes[i].free
		for _, j := range nodes {
			total.distance += s.Nodes[i].Distances[j]
		}
		if slices.Contains(need.Near, s.Nodes[i].ID) {
			total.missedDevices--
		}
	}
	if memory < max(need.Memory, 1) {
		total.lacksMemory = 1
	}
	if !s.hasHugePages(nodes, need) {
		total.lacksHugePages = 1
	}
	caches = s.fewestCaches(caches, extra)
	whole := 0
	for _, cache := range caches {
		whole += cache.whole
		if !cache.held {
			total.newCaches++
		}
	}
	total.splitCoreCPUs = s.splitCoreCPUs(whole, extra)
	return choice{nodes: nodes, caches: caches, cost: total}
}
