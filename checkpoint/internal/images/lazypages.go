package images

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"golang.org/x/sys/unix"
)

// CRIU's status bits for special memory areas.
const (
	areaVsyscall    = 1 << 2
	areaVDSO        = 1 << 3
	areaSysVIPC     = 1 << 10
	areaVvar        = 1 << 12
	areaShadowStack = 1 << 15
)

// LazyPages returns what a lazy restore leaves out of a process, and the name of the file that has it.
func LazyPages(dir string, pid uint32) (runs []Run, file string, err error) {
	if err := checkUncompressed(dir); err != nil {
		return nil, "", err
	}
	m, err := readPageMap(dir, pageMapName(pid))
	if err != nil {
		return nil, "", err
	}
	runs = slices.DeleteFunc(m.runs, func(r Run) bool { return r.flags&pageLazy == 0 })
	if slices.ContainsFunc(runs, func(r Run) bool { return r.flags&pagePresent == 0 }) {
		return nil, "", fmt.Errorf("process %d has pages that were not saved", pid)
	}
	return runs, m.pagesFile(), nil
}

// LazyRuns returns what LazyPages does for every process, by the name of its file.
func (s *Set) LazyRuns() (map[string][]Run, error) {
	all := map[string][]Run{}
	for _, process := range s.tree {
		areas, err := s.memoryAreas(process.GetPid())
		if err != nil {
			return nil, err
		}
		if len(areas) == 0 {
			continue // It is a zombie.
		}
		runs, file, err := LazyPages(s.dir, process.GetPid())
		if err != nil {
			return nil, err
		}
		all[file] = runs
	}
	return all, nil
}

// ChooseLazyPages marks the pages that a lazy restore leaves out. The dump's own
// marks will not do: CRIU sets none in a process if any thread's stack pointer
// happens to be a multiple of the page size (see is_stack in its mem.c).
//
// Pages that a parent and its child may share stay eager, since the page server can only give each a copy.
func (s *Set) ChooseLazyPages() error {
	if err := checkUncompressed(s.dir); err != nil {
		return err
	}
	memories := map[uint32]savedMemory{}
	for _, process := range s.tree {
		memory, err := s.readLazyMemory(process.GetPid())
		if err != nil {
			return err
		}
		if memory.pages != nil {
			memories[process.GetPid()] = memory
		}
	}
	shared := map[uint32][]Run{}
	for _, process := range s.tree {
		child, childHasMemory := memories[process.GetPid()]
		parent, parentHasMemory := memories[process.GetPpid()]
		if childHasMemory && parentHasMemory {
			runs := child.sharedWith(parent)
			shared[process.GetPid()] = union(shared[process.GetPid()], runs)
			shared[process.GetPpid()] = union(shared[process.GetPpid()], runs)
		}
	}
	for pid, memory := range memories {
		memory.pages.markEager(shared[pid])
		if err := memory.pages.write(s.dir, pageMapName(pid)); err != nil {
			return err
		}
	}
	return nil
}

// readLazyMemory marks all the pages that could be lazy. A zombie has no page map.
func (s *Set) readLazyMemory(pid uint32) (savedMemory, error) {
	areas, err := s.memoryAreas(pid)
	if err != nil || len(areas) == 0 {
		return savedMemory{}, err
	}
	pages, err := readPageMap(s.dir, pageMapName(pid))
	if err != nil {
		return savedMemory{}, err
	}
	pages.markLazy(areas)
	memory := savedMemory{pages: pages}
	for _, area := range slices.DeleteFunc(areas, staysEager) {
		memory.areas = append(memory.areas, addresses(area))
	}
	return memory, nil
}

func addresses(area *vma.VmaEntry) Run {
	return Run{Address: area.GetStart(), Length: max(area.GetStart(), area.GetEnd()) - area.GetStart()}
}

func byAddress(a, b Run) int { return cmp.Compare(a.Address, b.Address) }

// staysEager reports whether an area must be loaded before the process runs.
func staysEager(area *vma.VmaEntry) bool {
	const privateAnonymous = unix.MAP_ANONYMOUS | unix.MAP_PRIVATE
	// CRIU registers only plain memory with userfaultfd.
	plain := area.GetFlags()&(privateAnonymous|unix.MAP_LOCKED|unix.MAP_HUGETLB) == privateAnonymous
	special := area.GetStatus()&(areaVsyscall|areaVDSO|areaVvar|areaShadowStack) != 0
	// The page server would follow these too, but not through a change that races with a fork.
	hiddenFromChildren := area.GetMadv()&(1<<unix.MADV_DONTFORK|1<<unix.MADV_WIPEONFORK) != 0
	aligned := area.GetStart()%pageSize == 0 && area.GetEnd()%pageSize == 0
	return !plain || special || hiddenFromChildren || !aligned
}

// markLazy marks the pages of the areas that need not stay eager, and no others.
func (m *pageMap) markLazy(areas []*vma.VmaEntry) {
	var lazy []Run
	for _, area := range areas {
		if !staysEager(area) {
			lazy = append(lazy, addresses(area))
		}
	}
	slices.SortFunc(lazy, byAddress)
	for i := range m.runs {
		m.runs[i].flags &^= pageLazy
	}
	m.mark(lazy, pageLazy)
}

func (m *pageMap) markEager(sorted []Run) { m.mark(sorted, 0) }

// mark splits the runs where the sorted ranges begin and end, and sets the lazy flag of the parts within them to lazyFlag.
func (m *pageMap) mark(ranges []Run, lazyFlag uint32) {
	var marked []Run
	for _, rest := range m.runs {
		// moveUpTo moves the part of rest that lies before end to marked.
		moveUpTo := func(end uint64, flags uint32) {
			part := rest.Clip(0, end)
			if part.Length == 0 {
				return
			}
			part.flags = flags
			marked = append(marked, part)
			rest = rest.Clip(end, rest.End())
		}
		for len(ranges) > 0 {
			moveUpTo(ranges[0].Address, rest.flags)
			moveUpTo(ranges[0].End(), rest.flags&^pageLazy|lazyFlag)
			if rest.Length == 0 {
				break // The range may reach into the next run.
			}
			ranges = ranges[1:]
		}
		moveUpTo(rest.End(), rest.flags)
	}
	m.runs = marked
}
