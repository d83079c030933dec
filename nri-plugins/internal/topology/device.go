package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Device is a device node in a container.
type Device struct {
	Path         string
	Block        bool
	Major, Minor int64
}

// NodeOf returns the NUMA node that a device is attached to, if the sysfs at sys knows.
func NodeOf(sys string, d Device) (int, bool) {
	kind := "char"
	if d.Block {
		kind = "block"
	}
	links := []string{fmt.Sprintf("%s/dev/%s/%d:%d", sys, kind, d.Major, d.Minor)}
	// A VFIO node stands for a group of PCI devices.
	if group, err := strconv.Atoi(strings.TrimPrefix(d.Path, "/dev/vfio/")); err == nil {
		links, _ = filepath.Glob(fmt.Sprintf("%s/kernel/iommu_groups/%d/devices/*", sys, group))
	}
	for _, link := range links {
		dir, _ := filepath.EvalSymlinks(link)
		for ; strings.HasPrefix(dir, sys+"/devices/"); dir = filepath.Dir(dir) {
			text, _ := os.ReadFile(dir + "/numa_node")
			if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && node >= 0 {
				return node, true
			}
		}
	}
	return 0, false
}
