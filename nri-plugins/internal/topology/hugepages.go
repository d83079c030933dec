package topology

import (
	"fmt"
	"io/fs"
	"strconv"
)

// HugePages has an amount of memory in bytes for each page size in bytes.
type HugePages map[int64]int64

// Total adds up all sizes.
func (h HugePages) Total() (bytes int64) {
	for _, amount := range h {
		bytes += amount
	}
	return bytes
}

// hugePages returns a node's pools that are not empty. A kernel without huge pages has no such directory.
func (s sysfs) hugePages(node int) (pools HugePages) {
	dir := fmt.Sprintf("devices/system/node/node%d/hugepages", node)
	entries, _ := fs.ReadDir(s, dir)
	for _, entry := range entries {
		var kibibytes int64
		_, nameErr := fmt.Sscanf(entry.Name(), "hugepages-%dkB", &kibibytes)
		text, _ := s.text("%s/%s/nr_hugepages", dir, entry.Name())
		count, _ := strconv.ParseInt(text, 10, 64)
		if nameErr != nil || count <= 0 {
			continue
		}
		if pools == nil {
			pools = HugePages{}
		}
		pageSize := kibibytes << 10
		pools[pageSize] = count * pageSize
	}
	return pools
}
