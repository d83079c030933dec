package alloc

import (
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// hasHugePages reports whether a set of nodes has all of a need's huge pages left.
func (s space) hasHugePages(nodes []int, need Need) bool {
	for pageSize, bytes := range need.HugePages {
		for _, i := range nodes {
			bytes -= s.hugePagesLeft(pageSize, i)
		}
		if bytes > 0 {
			return false
		}
	}
	return true
}

func (s space) hugePagesLeft(pageSize int64, node int) int64 {
	if left, ok := s.hugePages[pageSize]; ok {
		return max(left[node], 0)
	}
	return 0
}

// addHugePages counts huge pages against a grant's nodes, and what those lack against the nearest others,
// which join its memory nodes. If the machine has too few left, the grant gets every node that has any.
func (s space) addHugePages(g *Grant, nodes []int, wanted topology.HugePages) (fits bool) {
	fits = true
	for _, pageSize := range slices.Sorted(maps.Keys(wanted)) {
		taken, missing := s.takeHugePages(g, nodes, pageSize, wanted[pageSize])
		if g.HugePages == nil {
			g.HugePages = map[int64]map[int]int64{}
		}
		g.HugePages[pageSize] = taken
		for _, node := range s.Nodes {
			if taken[node.ID] > 0 || missing > 0 && node.HugePages[pageSize] > 0 {
				g.allowNode(node.ID)
			}
		}
		fits = fits && missing == 0
	}
	return fits
}

func (s space) takeHugePages(g *Grant, nodes []int, pageSize, bytes int64) (taken map[int]int64, missing int64) {
	taken = map[int]int64{}
	order := slices.Clone(nodes)
	for _, id := range g.Mems() {
		order = append(order, s.index[id])
	}
	for _, i := range append(order, s.nearest[nodes[0]]...) {
		id := s.Nodes[i].ID
		share := min(bytes, s.hugePagesLeft(pageSize, i)-taken[id])
		if share > 0 {
			taken[id] += share
			bytes -= share
		}
	}
	return taken, bytes
}

// growPoolHugePages raises the pod's total to what its running containers and a new one need, and reports whether it has grown.
// kubelet sends no huge pages for a pod as a whole.
func (e *podEdit) growPoolHugePages(added Need) (grown bool) {
	needs := []Need{added}
	for _, slot := range e.Slots {
		if slot.ID != "" {
			needs = append(needs, slot.Need)
		}
	}
	own := topology.HugePages{}
	inherited := topology.HugePages{}
	for _, need := range needs {
		for pageSize, bytes := range need.HugePages {
			if need.CPUs == e.Total.CPUs {
				// It has the pod's limits for want of its own, and so may others.
				inherited[pageSize] = max(inherited[pageSize], bytes)
			} else {
				own[pageSize] += bytes
			}
		}
	}
	total := topology.HugePages{}
	for _, amounts := range []topology.HugePages{e.Total.HugePages, own, inherited} {
		for pageSize, bytes := range amounts {
			total[pageSize] = max(total[pageSize], bytes)
		}
	}
	grown = !maps.Equal(total, e.Total.HugePages)
	e.Total.HugePages = total
	return grown
}
