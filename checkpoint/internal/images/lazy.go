package images

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"golang.org/x/sys/unix"
)

// CRIU's status bits for special memory areas.
const (
	areaVsyscall    = 1 << 2
	areaVDSO        = 1 << 3
	areaVvar        = 1 << 12
	areaShadowStack = 1 << 15
)

// LazyPages returns what a lazy restore leaves out of a process, and the name of the file that has it.
func LazyPages(dir string, pid uint32) (runs []Run, file string, err error) {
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
	for _, process := range s.tree {
		spaces, err := read[mm.MmEntry](s.dir, fmt.Sprintf("mm-%d.img", process.GetPid()), "MM")
		if err != nil {
			return err
		}
		if len(spaces) == 0 {
			continue // It is a zombie.
		}
		name := pageMapName(process.GetPid())
		m, err := readPageMap(s.dir, name)
		if err != nil {
			return err
		}
		m.markLazy(spaces[0].GetVmas())
		if err := m.write(s.dir, name); err != nil {
			return err
		}
	}
	return nil
}

// staysEager is true of the areas that CRIU does not register with userfaultfd or
// reads before that, and of those that a fork does not pass on: the kernel tells
// of a fork, and not of what it left out.
func staysEager(area *vma.VmaEntry) bool {
	const lazyFlags = unix.MAP_ANONYMOUS | unix.MAP_PRIVATE
	return area.GetFlags()&(lazyFlags|unix.MAP_LOCKED|unix.MAP_HUGETLB) != lazyFlags ||
		area.GetStatus()&(areaVsyscall|areaVDSO|areaVvar|areaShadowStack) != 0 ||
		area.GetMadv()&(1<<unix.MADV_DONTFORK|1<<unix.MADV_WIPEONFORK) != 0 ||
		(area.GetStart()|area.GetEnd())%pageSize != 0
}

// markLazy splits the runs where areas begin and end, and marks each part.
func (m *pageMap) markLazy(areas []*vma.VmaEntry) {
	areas = slices.DeleteFunc(areas, staysEager)
	slices.SortFunc(areas, func(a, b *vma.VmaEntry) int { return cmp.Compare(a.GetStart(), b.GetStart()) })
	var marked []Run
	for _, rest := range m.runs {
		take := func(end uint64, lazy uint32) {
			if part := rest.Clip(0, end); part.Length > 0 {
				part.flags = part.flags&^pageLazy | lazy
				marked, rest = append(marked, part), rest.Clip(end, rest.End())
			}
		}
		for ; len(areas) > 0; areas = areas[1:] {
			take(areas[0].GetStart(), 0)
			if take(areas[0].GetEnd(), pageLazy); rest.Length == 0 {
				break
			}
		}
		take(rest.End(), 0)
	}
	m.runs = marked
}
