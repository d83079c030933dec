// Package alloc decides which CPUs and memory nodes each container gets. It does
// no I/O, and the same calls always give the same results.
package alloc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Policy says how far a placement may spread.
type Policy string

// The policies, as in kubelet's topology manager.
const (
	// BestEffort takes the best that is free.
	BestEffort Policy = "best-effort"
	// Restricted refuses to use more nodes than an idle machine would need.
	Restricted Policy = "restricted"
	// SingleNode refuses to use more than one.
	SingleNode Policy = "single-numa-node"
)

// Need is a request for exclusive CPUs. With none, it is a request to share.
type Need struct {
	CPUs   int    `json:"cpus,omitempty"`
	Memory int64  `json:"memory,omitempty"`
	Policy Policy `json:"policy,omitempty"`
	// HugePages are not part of Memory.
	HugePages topology.HugePages `json:"hugePages,omitempty"`
	// Near are the nodes of the container's devices.
	Near []int `json:"near,omitempty"`
	// Outside keeps a container that shares out of its pod's pool.
	Outside bool `json:"outside,omitempty"`
	// Interim is set only in Unplaced.
	Interim bool `json:"interim,omitempty"`
}

// Unplaced stands in for a need that could not be met yet.
var Unplaced = Need{Outside: true, Interim: true}

// Grant is what a need was given. It is never changed, only replaced.
type Grant struct {
	CPUs []int `json:"cpus"`
	// Memory has the bytes that are counted against each node in cpuset.mems.
	Memory map[int]int64 `json:"memory,omitempty"`
	// HugePages has the same for each page size. Its nodes are all in Memory.
	HugePages map[int64]map[int]int64 `json:"hugePages,omitempty"`
}

// allowNode adds a node to cpuset.mems without counting memory against it.
func (g *Grant) allowNode(id int) {
	if _, ok := g.Memory[id]; !ok {
		g.Memory[id] = 0
	}
}

// Mems lists the memory nodes.
func (g *Grant) Mems() []int { return slices.Sorted(maps.Keys(g.Memory)) }

// space is what one placement may draw on.
type space struct {
	*machine
	// free and held are by CPU ID. Held CPUs stay in the result.
	free, held []bool
	// memory is what is left on each node, by index.
	memory []int64
	// hugePages has the same for each page size that the machine has.
	hugePages map[int64][]int64
	fullCores bool
}

// machine adds to a topology what every placement needs.
type machine struct {
	*topology.Machine
	size    int // One more than the highest CPU ID.
	threads int
	caches  int
	index   map[int]int // From node ID to position.
	nodeOf  map[int]int // From CPU to node ID.
	// nearest lists all nodes by their distance from each.
	nearest [][]int
}

func newMachine(t *topology.Machine) *machine {
	m := &machine{Machine: t, threads: 1, index: map[int]int{}, nodeOf: map[int]int{}}
	var order []int
	for i, node := range t.Nodes {
		m.index[node.ID] = i
		order = append(order, i)
		m.caches += len(node.Caches)
		for _, cpu := range node.CPUs() {
			m.nodeOf[cpu] = node.ID
		}
		for _, cache := range node.Caches {
			for _, core := range cache.Cores {
				m.size = max(m.size, slices.Max(core)+1)
				m.threads = max(m.threads, len(core))
			}
		}
	}
	for _, node := range t.Nodes {
		byDistance := func(a, b int) int { return cmp.Compare(node.Distances[a], node.Distances[b]) }
		m.nearest = append(m.nearest, slices.SortedStableFunc(slices.Values(order), byDistance))
	}
	return m
}

func (m *machine) mask(cpus []int) []bool {
	mask := make([]bool, m.size)
	for _, cpu := range cpus {
		mask[cpu] = true
	}
	return mask
}

// place returns the held CPUs and as many more as the need takes: in the fewest
// nodes, then near its devices, then in the fewest caches, then on whole cores.
func (s space) place(need Need) (*Grant, error) {
	if s.fullCores && need.CPUs%s.threads != 0 {
		return nil, fmt.Errorf("%d CPUs are not whole cores of %d threads, which this node requires", need.CPUs, s.threads)
	}
	c := s.countAvailable()
	extra := need.CPUs - len(c.held)
	if extra > c.free {
		return nil, fmt.Errorf("it needs %d more CPUs and %d are free", extra, c.free)
	}
	best := s.choose(c, need, extra)
	cpus := slices.Concat(c.held, s.takeCores(best.caches, extra))
	slices.Sort(cpus)
	memory, fits := s.spread(best.nodes, need.Memory)
	if !fits && need.Policy != BestEffort {
		return nil, fmt.Errorf("its %d bytes of memory are more than the NUMA nodes have left", need.Memory)
	}
	g := &Grant{CPUs: cpus, Memory: memory}
	fits = s.addHugePages(g, best.nodes, need.HugePages)
	if !fits && need.Policy != BestEffort {
		return nil, fmt.Errorf("its %d bytes of huge pages are more than the NUMA nodes have left", need.HugePages.Total())
	}
	return g, nil
}

// spread puts memory on the given nodes, and what does not fit there on the nearest others.
func (s space) spread(nodes []int, bytes int64) (memory map[int]int64, fits bool) {
	memory = map[int]int64{}
	take := func(i int) {
		share := min(bytes, max(s.memory[i], 0))
		memory[s.Nodes[i].ID] = share
		bytes -= share
	}
	for _, i := range nodes {
		if s.Nodes[i].Memory > 0 {
			take(i)
		}
	}
	for _, i := range s.nearest[nodes[0]] {
		if bytes == 0 && len(memory) > 0 {
			break
		}
		if _, taken := memory[s.Nodes[i].ID]; !taken && s.Nodes[i].Memory > 0 && (s.memory[i] > 0 || bytes == 0) {
			take(i)
		}
	}
	if bytes > 0 { // Confining it would only get it killed.
		for _, id := range s.MemoryNodes().List() {
			memory[id] += 0
		}
	}
	return memory, bytes == 0
}

// span counts the nodes that a grant uses for CPUs or memory.
func (m *machine) span(g *Grant) int {
	used := maps.Clone(g.Memory)
	for _, cpu := range g.CPUs {
		used[m.nodeOf[cpu]] = 0
	}
	return len(used)
}
