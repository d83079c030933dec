// Package topology reads a machine's NUMA nodes, caches and cores from sysfs.
package topology

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// Machine has its online CPUs only. Nodes, caches and cores are in the order of their IDs.
type Machine struct{ Nodes []Node }

// Node is a NUMA node. It may lack CPUs or memory.
type Node struct {
	ID int
	// Socket is -1 for a node without CPUs.
	Socket int
	// Memory includes the huge pages.
	Memory    int64
	HugePages HugePages
	// Distances are to each of the machine's nodes, in order.
	Distances []int
	// Caches are the node's shares of the L3 caches. A CPU with no L3 shares one with its socket.
	Caches []Cache
}

// Cache is a group of cores.
type Cache struct{ Cores []Core }

// Core lists its hardware threads.
type Core []int

// CPUs returns the node's CPUs.
func (n Node) CPUs() (cpus []int) {
	for _, cache := range n.Caches {
		cpus = append(cpus, slices.Concat(cache.Cores...)...)
	}
	return cpus
}

// CPUs returns all CPUs.
func (m *Machine) CPUs() cpuset.CPUSet {
	var cpus []int
	for _, n := range m.Nodes {
		cpus = append(cpus, n.CPUs()...)
	}
	return cpuset.New(cpus...)
}

// MemoryNodes returns the nodes that have memory.
func (m *Machine) MemoryNodes() cpuset.CPUSet {
	var ids []int
	for _, n := range m.Nodes {
		if n.Memory > 0 {
			ids = append(ids, n.ID)
		}
	}
	return cpuset.New(ids...)
}

type sysfs struct{ fs.FS }

func (s sysfs) text(format string, args ...any) (string, error) {
	data, err := fs.ReadFile(s, fmt.Sprintf(format, args...))
	return strings.TrimSpace(string(data)), err
}

func (s sysfs) list(format string, args ...any) (cpuset.CPUSet, error) {
	text, err := s.text(format, args...)
	if err != nil {
		return cpuset.New(), err
	}
	return cpuset.Parse(text)
}

const (
	onlineCPUsFile  = "devices/system/cpu/online"
	onlineNodesFile = "devices/system/node/online"
)

// Fingerprint is a text that changes when CPUs, nodes or huge pages come or go.
// It is never empty, and takes a few reads for each node where Read takes several for each CPU.
func Fingerprint(sys fs.FS) string {
	s := sysfs{FS: sys}
	cpus, _ := s.text(onlineCPUsFile) // Read reports the errors.
	nodes, _ := s.list(onlineNodesFile)
	withMemory, _ := s.text("devices/system/node/has_memory")
	var hugePages []HugePages
	for _, id := range nodes.List() {
		hugePages = append(hugePages, s.hugePages(id))
	}
	return fmt.Sprintf("CPUs %s, nodes %s, memory on %s, huge pages %v", cpus, nodes, withMemory, hugePages)
}

// Read reads the machine from a file system that is /sys.
func Read(sys fs.FS) (*Machine, error) {
	s := sysfs{FS: sys}
	online, err := s.list(onlineCPUsFile)
	if err != nil {
		return nil, fmt.Errorf("read the online CPUs: %w", err)
	}
	if online.IsEmpty() {
		return nil, errors.New("read the online CPUs: sysfs lists none")
	}
	ids, err := s.list(onlineNodesFile)
	if errors.Is(err, fs.ErrNotExist) {
		// A kernel without NUMA has one node, whose memory needs no accounting.
		node := Node{Memory: 1 << 60, Distances: []int{10}}
		s.addCPUs(&node, online)
		return &Machine{Nodes: []Node{node}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the NUMA nodes: %w", err)
	}
	m := &Machine{}
	for _, id := range ids.List() {
		node, err := s.node(id, online, ids.Size())
		if err != nil {
			return nil, fmt.Errorf("read NUMA node %d: %w", id, err)
		}
		m.Nodes = append(m.Nodes, node)
	}
	return m, nil
}

func (s sysfs) node(id int, online cpuset.CPUSet, count int) (Node, error) {
	const dir = "devices/system/node/node%d/"
	node := Node{ID: id, Socket: -1}
	cpus, cpusErr := s.list(dir+"cpulist", id)
	meminfo, memoryErr := s.text(dir+"meminfo", id)
	distances, distanceErr := s.text(dir+"distance", id)
	if err := errors.Join(cpusErr, memoryErr, distanceErr); err != nil {
		return node, err
	}
	_, total, _ := strings.Cut(meminfo, "MemTotal:")
	if _, err := fmt.Sscanf(total, "%d kB", &node.Memory); err != nil {
		return node, fmt.Errorf("read MemTotal: %w", err)
	}
	node.Memory <<= 10
	node.HugePages = s.hugePages(id)
	for field := range strings.FieldsSeq(distances) {
		distance, _ := strconv.Atoi(field)
		node.Distances = append(node.Distances, distance)
	}
	if len(node.Distances) != count {
		return node, fmt.Errorf("it has %d distances for %d nodes", len(node.Distances), count)
	}
	s.addCPUs(&node, cpus.Intersection(online))
	return node, nil
}

// addCPUs groups CPUs by the lists that they share, since IDs repeat across sockets
// and dies. Virtual machines leave files out; a CPU is then a core of its own.
func (s sysfs) addCPUs(node *Node, cpus cpuset.CPUSet) {
	const dir = "devices/system/cpu/cpu%d/topology/"
	caches := map[string]int{}
	type coreKey struct{ l3, siblings string }
	cores := map[coreKey]int{}
	for _, cpu := range cpus.List() {
		socket, _ := s.text(dir+"physical_package_id", cpu)
		siblings, _ := s.text(dir+"thread_siblings_list", cpu)
		if len(caches) == 0 {
			node.Socket, _ = strconv.Atoi(socket)
		}
		l3 := cmp.Or(s.l3(cpu), "socket "+socket)
		if _, ok := caches[l3]; !ok {
			caches[l3] = len(node.Caches)
			node.Caches = append(node.Caches, Cache{})
		}
		cache := &node.Caches[caches[l3]]
		core := coreKey{l3: l3, siblings: cmp.Or(siblings, strconv.Itoa(cpu))}
		if _, ok := cores[core]; !ok {
			cores[core] = len(cache.Cores)
			cache.Cores = append(cache.Cores, nil)
		}
		cache.Cores[cores[core]] = append(cache.Cores[cores[core]], cpu)
	}
}

func (s sysfs) l3(cpu int) string {
	const dir = "devices/system/cpu/cpu%d/cache/index%d/"
	for index := 0; ; index++ {
		level, err := s.text(dir+"level", cpu, index)
		if err != nil {
			return ""
		}
		if level == "3" {
			shared, _ := s.text(dir+"shared_cpu_list", cpu, index)
			return shared
		}
	}
}
