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

// ChooseLazyPages marks the pages that a lazy restore leaves out. The dump's own
// marks will not do: CRIU sets none in a process if any thread's stack pointer
// happens to be a multiple of the page size (see is_stack in its mem.c).
func (s *Set) ChooseLazyPages() error {
	if err := checkUncompressed(s.dir); err != nil {
		return err
	}
	for _, process := range s.tree {
		areas, err := s.memoryAreas(process.GetPid())
		if err != nil {
			return err
		}
		if len(areas) == 0 {
			continue // It is a zombie.
		}
		name := pageMapName(process.GetPid())
		m, err := readPageMap(s.dir, name)
		if err != nil {
			return err
		}
		m.markLazy(areas)
		if err := m.write(s.dir, name); err != nil {
			return err
		}
	}
	return nil
}

// staysEager reports whether an area must be loaded before the process runs.
func staysEager(area *vma.VmaEntry) bool {
	const privateAnonymous = unix.MAP_ANONYMOUS | unix.MAP_PRIVATE
	// CRIU registers only plain memory with userfaultfd.
	plain := area.GetFlags()&(privateAnonymous|unix.MAP_LOCKED|unix.MAP_HUGETLB) == privateAnonymous
	special := area.GetStatus()&(areaVsyscall|areaVDSO|areaVvar|areaShadowStack) != 0
	// The kernel reports a fork, but not which areas the child did not get.
	hiddenFromChildren := area.GetMadv()&(1<<unix.MADV_DONTFORK|1<<unix.MADV_WIPEONFORK) != 0
	aligned := area.GetStart()%pageSize == 0 && area.GetEnd()%pageSize == 0
	return !plain || special || hiddenFromChildren || !aligned
}

// markLazy splits the runs where areas begin and end, and marks each part.
func (m *pageMap) markLazy(areas []*vma.VmaEntry) {
	lazyAreas := slices.DeleteFunc(areas, staysEager)
	slices.SortFunc(lazyAreas, func(a, b *vma.VmaEntry) int { return cmp.Compare(a.GetStart(), b.GetStart()) })
	var marked []Run
	for _, rest := range m.runs {
		// markUpTo moves the part of rest that lies before end to marked.
		markUpTo := func(end uint64, lazyFlag uint32) {
			part := rest.Clip(0, end)
			if part.Length == 0 {
				return
			}
			part.flags = part.flags&^pageLazy | lazyFlag
			marked = append(marked, part)
			rest = rest.Clip(end, rest.End())
		}
		for len(lazyAreas) > 0 {
			markUpTo(lazyAreas[0].GetStart(), 0)
			markUpTo(lazyAreas[0].GetEnd(), pageLazy)
			if rest.Length == 0 {
				break // The area may reach into the next run.
			}
			lazyAreas = lazyAreas[1:]
		}
		markUpTo(rest.End(), 0)
	}
	m.runs = marked
}
