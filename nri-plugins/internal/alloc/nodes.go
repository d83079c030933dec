package alloc

import (
	"slices"
)

// maxWeighed bounds the sum of the sizes of the sets that one placement compares,
// except that every single node is always tried.
const maxWeighed = 256

// choice is a set of nodes, by index, and the caches to take CPUs from.
type choice struct {
	nodes  []int
	caches []*cacheCensus
	// cost is compared in order. See weigh.
	cost [6]int
}

// choose compares a few sets of nodes instead of all of them. One is known to
// have the fewest nodes and caches; the others are the neighbourhoods of each
// node, and win where they match it and are closer, or suit memory or devices better.
func (s space) choose(c *census, need Need, extra int) choice {
	var held []int
	others := make([]int, 0, len(c.nodes))
	rest := extra
	for i, n := range c.nodes {
		if n.held {
			held, rest = append(held, i), rest-n.free
		} else if n.free > 0 {
			others = append(others, i)
		}
	}
	if rest <= 0 {
		return s.weigh(c, held, need, extra)
	}
	count, floors := c.fewestNodes(others, rest)
	best := s.weigh(c, slices.Concat(held, c.fewestCachesAcross(others, count, rest)), need, extra)
	// Large neighbourhoods overlap so much that a sample of them will do.
	for i, stride := 0, 1+(count-1)*len(others)/maxWeighed; i < len(others); i += stride {
		seed := others[i]
		for _, floor := range floors {
			if near, free := s.neighbourhood(c, seed, count, floor); free >= rest {
				if other := s.weigh(c, append(near, held...), need, extra); slices.Compare(other.cost[:], best.cost[:]) < 0 {
					best = other
				}
				break
			}
		}
	}
	return best
}

// fewestNodes also returns two floors for a node's free CPUs: below the first it
// can be in no such set, and from the second it is as good as the worst of the best.
func (c *census) fewestNodes(nodes []int, cpus int) (count int, floors []int) {
	for _, i := range slices.SortedFunc(slices.Values(nodes), func(a, b int) int { return c.nodes[b].free - c.nodes[a].free }) {
		if count++; c.nodes[i].free >= cpus {
			return count, []int{cpus, c.nodes[i].free}
		}
		cpus -= c.nodes[i].free
	}
	return count, nil
}

func (s space) neighbourhood(c *census, seed, count, floor int) (nodes []int, free int) {
	if c.nodes[seed].free < floor {
		return nil, 0
	}
	nodes, free = append(make([]int, 0, count), seed), c.nodes[seed].free
	for _, i := range s.nearest[seed] {
		if len(nodes) == count {
			break
		}
		if n := c.nodes[i]; i != seed && !n.held && n.free >= floor {
			nodes, free = append(nodes, i), free+n.free
		}
	}
	return nodes, free
}

// contenders drops each node that count others match or beat, cache for cache:
// a set that has it could swap it for one of them. That keeps the table small.
func (c *census) contenders(nodes []int, count int) (kept []int) {
	for _, i := range slices.SortedStableFunc(slices.Values(nodes), func(a, b int) int { return c.nodes[b].free - c.nodes[a].free }) {
		betters := 0
		for _, other := range kept {
			if c.nodes[other].covers(c.nodes[i]) {
				betters++
			}
		}
		if betters < count {
			kept = append(kept, i)
		}
	}
	return kept
}

// covers reports whether n offers as many CPUs as other in any number of caches.
func (n nodeCensus) covers(other nodeCensus) bool {
	lead := 0
	for i, cache := range other.caches {
		if i < len(n.caches) {
			lead += n.caches[i].free
		}
		if lead -= cache.free; lead < 0 {
			return false
		}
	}
	return true
}

// fewestCachesAcross finds, among the sets of count nodes that have enough CPUs,
// one that needs the fewest caches. It is a knapsack over nodes, solved by a table.
func (c *census) fewestCachesAcross(nodes []int, count, cpus int) []int {
	// A set is a list that runs backwards through the steps.
	type step struct{ node, previous int32 }
	type cell struct{ cpus, last int32 }
	nodes, widest := c.contenders(nodes, count), 0
	for _, i := range nodes {
		widest = max(widest, len(c.nodes[i].caches))
	}
	// most[n*width+k] has the most CPUs that n nodes offer in k caches.
	width := count*widest + 1
	most, steps := make([]cell, (count+1)*width), make([]step, 1, count*width)
	for seen, i := range nodes {
		for n := min(seen, count-1); n >= max(0, count-len(nodes)+seen); n-- {
			for k := n; k <= n*widest; k++ {
				from := most[n*width+k]
				if n > 0 && from.last == 0 {
					continue
				}
				for more, cache := range c.nodes[i].caches {
					from.cpus += int32(cache.free)
					if to := &most[(n+1)*width+k+more+1]; from.cpus > to.cpus {
						*to, steps = cell{from.cpus, int32(len(steps))}, append(steps, step{int32(i), from.last})
					}
				}
			}
		}
	}
	full := most[count*width:]
	var set []int
	for at := full[slices.IndexFunc(full, func(c cell) bool { return int(c.cpus) >= cpus })].last; at != 0; at = steps[at].previous {
		set = append(set, int(steps[at].node))
	}
	slices.Reverse(set)
	return set
}

func (s space) weigh(c *census, nodes []int, need Need, extra int) choice {
	caches := make([]*cacheCensus, 0, len(nodes)*(s.caches/len(s.Nodes)+1))
	var memory int64
	var free, distance, near, whole, newCaches int
	for _, i := range nodes {
		caches, memory, free = append(caches, c.nodes[i].caches...), memory+max(s.memory[i], 0), free+c.nodes[i].free
		for _, j := range nodes {
			distance += s.Nodes[i].Distances[j]
		}
		if slices.Contains(need.Near, s.Nodes[i].ID) {
			near++
		}
	}
	caches = s.fewestCaches(caches, extra)
	for _, cache := range caches {
		if whole += cache.whole; !cache.held {
			newCaches++
		}
	}
	spills := 0
	if memory < max(need.Memory, 1) {
		spills = 1
	}
	// The last leaves the emptiest nodes for larger needs.
	return choice{nodes, caches, [6]int{spills, -near, newCaches, s.lacking(whole, extra), distance, free}}
}
