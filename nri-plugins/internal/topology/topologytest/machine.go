// Package topologytest makes machines for tests.
package topologytest

import "github.com/cri-shim/cri-shim/nri-plugins/internal/topology"

// NodeMemory is what each node has.
const NodeMemory = 1 << 30

func distance(a, b int) int {
	switch {
	case a == b:
		return 10
	case a/2 == b/2:
		return 12
	default:
		return 32
	}
}

// Machine returns a regular machine with two nodes per socket and CPUs numbered in order.
func Machine(nodes, cachesPerNode, coresPerCache, threads int) *topology.Machine {
	m := &topology.Machine{}
	cpu := 0
	for id := range nodes {
		node := topology.Node{ID: id, Socket: id / 2, Memory: NodeMemory, Caches: make([]topology.Cache, cachesPerNode)}
		for other := range nodes {
			node.Distances = append(node.Distances, distance(id, other))
		}
		for i := range cachesPerNode * coresPerCache {
			var core topology.Core
			for range threads {
				core = append(core, cpu)
				cpu++
			}
			node.Caches[i/coresPerCache].Cores = append(node.Caches[i/coresPerCache].Cores, core)
		}
		m.Nodes = append(m.Nodes, node)
	}
	return m
}
