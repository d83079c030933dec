package images

import (
	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"golang.org/x/sys/unix"
)

// CRIU's status bits for an area that maps a file.
const (
	areaFilePrivate = 1 << 6
	areaFileShared  = 1 << 7
)

// mapDroppable is MAP_DROPPABLE. CRIU saves no page of such an area.
const mapDroppable = 0x08

// Area is one of a process's memory mappings.
type Area struct {
	Start, End uint64
	// File is empty for anonymous memory.
	File         string
	IsExecutable bool
	// IsWipedOnFork says that it has MADV_WIPEONFORK, and saved pages. CRIU records that from version 4.2.
	IsWipedOnFork bool
	// IsDroppable says that it has MAP_DROPPABLE, which CRIU records from that version too.
	IsDroppable bool
}

// EachProcess shows visit the memory areas of every process but the zombies, in the order of their addresses.
func (s *Set) EachProcess(visit func(pid uint32, areas []Area) error) error {
	names := s.fileNames()
	for _, process := range s.tree {
		entries, err := s.memoryAreas(process.GetPid())
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			continue
		}
		var areas []Area
		for _, entry := range entries {
			areas = append(areas, describeArea(entry, names))
		}
		if err := visit(process.GetPid(), areas); err != nil {
			return err
		}
	}
	return nil
}

func describeArea(entry *vma.VmaEntry, fileNames map[uint32]string) Area {
	area := Area{
		Start:         entry.GetStart(),
		End:           entry.GetEnd(),
		IsExecutable:  entry.GetProt()&unix.PROT_EXEC != 0,
		IsWipedOnFork: entry.GetMadv()&(1<<unix.MADV_WIPEONFORK) != 0 && entry.GetFlags()&mapDroppable == 0,
		IsDroppable:   entry.GetFlags()&mapDroppable != 0,
	}
	if entry.GetStatus()&(areaFilePrivate|areaFileShared) != 0 {
		area.File = fileNames[uint32(entry.GetShmid())]
	}
	return area
}
