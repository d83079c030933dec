package topologytest

import (
	"fmt"
	"slices"
	"strings"
	"testing/fstest"

	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Sysfs is a made-up /sys.
type Sysfs struct{ fstest.MapFS }

// NewSysfs returns the files that describe a machine.
func NewSysfs(m *topology.Machine) Sysfs {
	s := Sysfs{MapFS: fstest.MapFS{}}
	var ids []int
	for _, node := range m.Nodes {
		ids = append(ids, node.ID)
		s.addNode(node)
	}
	s.Set("node/online", cpuset.New(ids...))
	s.Set("cpu/online", m.CPUs())
	return s
}

// Set writes a file below devices/system.
func (s Sysfs) Set(path string, content any) {
	s.MapFS["devices/system/"+path] = &fstest.MapFile{Data: fmt.Appendln(nil, content)}
}

func (s Sysfs) addNode(node topology.Node) {
	dir := fmt.Sprintf("node/node%d/", node.ID)
	s.Set(dir+"cpulist", cpuset.New(node.CPUs()...))
	s.Set(dir+"meminfo", fmt.Sprintf("Node %d MemTotal: %d kB", node.ID, node.Memory>>10))
	s.Set(dir+"distance", strings.Trim(fmt.Sprint(node.Distances), "[]"))
	for _, cache := range node.Caches {
		for _, core := range cache.Cores {
			for _, cpu := range core {
				dir := fmt.Sprintf("cpu/cpu%d/", cpu)
				s.Set(dir+"topology/physical_package_id", node.Socket)
				s.Set(dir+"topology/thread_siblings_list", cpuset.New(core...))
				s.Set(dir+"cache/index0/level", 3)
				s.Set(dir+"cache/index0/shared_cpu_list", cpuset.New(slices.Concat(cache.Cores...)...))
			}
		}
	}
}
