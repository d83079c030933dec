package topology

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestGapsOfflineCPUsAndMemoryOnlyNodes(t *testing.T) {
	sys := fstest.MapFS{}
	put := func(content, format string, args ...any) {
		sys["devices/system/"+fmt.Sprintf(format, args...)] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	put("0-2,8-9,20", "cpu/online")
	put("0,2,7", "node/online")
	for id, n := range map[int][3]string{0: {"0-3,8-11", "1024", "10 20 30"}, 2: {"20", "0", "20 10 30"}, 7: {"", "2048", "30 30 10"}} {
		put(n[0], "node/node%d/cpulist", id)
		put(fmt.Sprintf("Node %d MemTotal:   %s kB\nNode %[1]d MemFree: 1 kB", id, n[1]), "node/node%d/meminfo", id)
		put(n[2], "node/node%d/distance", id)
	}
	for cpu, c := range map[int][2]string{0: {"0,8", "0-1,8-9"}, 8: {"0,8", "0-1,8-9"}, 1: {"1,9", "0-1,8-9"}, 9: {"1,9", "0-1,8-9"}, 2: {"2", "2"}} {
		put("0", "cpu/cpu%d/topology/physical_package_id", cpu)
		put(c[0], "cpu/cpu%d/topology/thread_siblings_list", cpu)
		put("1", "cpu/cpu%d/cache/index0/level", cpu)
		put("3", "cpu/cpu%d/cache/index1/level", cpu)
		put(c[1], "cpu/cpu%d/cache/index1/shared_cpu_list", cpu)
	}
	put("1", "cpu/cpu20/topology/physical_package_id")

	m, err := Read(sys)
	require.NoError(t, err)
	require.Equal(t, []Node{
		{ID: 0, Memory: 1 << 20, Distances: []int{10, 20, 30}, Caches: []Cache{{Cores: []Core{{0, 8}, {1, 9}}}, {Cores: []Core{{2}}}}},
		{ID: 2, Socket: 1, Distances: []int{20, 10, 30}, Caches: []Cache{{Cores: []Core{{20}}}}},
		{ID: 7, Socket: -1, Memory: 2 << 20, Distances: []int{30, 30, 10}},
	}, m.Nodes)
	require.Equal(t, "0,7", m.MemoryNodes().String())

	delete(sys, "devices/system/node/online")
	m, err = Read(sys)
	require.NoError(t, err)
	require.Len(t, m.Nodes, 1)
	require.Equal(t, "0-2,8-9,20", m.CPUs().String())
}

func TestNodeOfADevice(t *testing.T) {
	sys := t.TempDir()
	pci := sys + "/devices/pci0/0000:81:00.0"
	for _, dir := range []string{pci + "/drm/card0", sys + "/dev/char", sys + "/kernel/iommu_groups/7/devices"} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
	}
	require.NoError(t, errors.Join(os.WriteFile(pci+"/numa_node", []byte("3\n"), 0o644),
		os.Symlink(pci+"/drm/card0", sys+"/dev/char/226:0"), os.Symlink(pci, sys+"/kernel/iommu_groups/7/devices/0000:81:00.0")))
	for _, d := range []Device{{Major: 226}, {Path: "/dev/vfio/7"}} {
		node, ok := NodeOf(sys, d)
		require.True(t, ok)
		require.Equal(t, 3, node)
	}
	_, ok := NodeOf(sys, Device{Major: 1, Minor: 3})
	require.False(t, ok)
}
