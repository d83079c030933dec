// Package topologytest makes machines for tests.
package topologytest

import "github.com/cri-shim/cri-shim/nri-plugins/internal/topology"

// NodeMemory is what each node has.
const NodeMemory = 1 << 30

// Machine returns a regular machine with two nodes per socket and CPUs numbered in order.
func Machine(nodes, cachesPerNode, coresPerCache, threads int) *topology.Machine {
	m, cpu := &topology.Machine{}, 0
	for id := range nodes {
		node := topology.Node{ID: id, Socket: id / 2, Memory: NodeMemory, Caches: make([]topology.Cache, cachesPerNode)}
		for other := range nodes {
			node.Distances = append(node.Distances, 10+2*min(id^other, 1)+20*min(id/2^other/2, 1))
		}
		for i := range cachesPerNode * coresPerCache {
			var core topology.Core
			for range threads {
				core, cpu = append(core, cpu), cpu+1
			}
			node.Caches[i/coresPerCache].Cores = append(node.Caches[i/coresPerCache].Cores, core)
		}
		m.Nodes = append(m.Nodes, node)
	}
	return m
}
