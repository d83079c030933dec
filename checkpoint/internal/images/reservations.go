package images

import (
	"fmt"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"golang.org/x/sys/unix"
)

// minReservationBytes spares guard pages and libraries, which are too small to matter.
const minReservationBytes = 64 << 20

// ExemptReservations keeps large private areas that cannot be written from counting as committed memory, as they did
// not in the source. In a lazy restore, and for a process with a forked child, CRIU first maps every private area
// writable (see premap_private_vma in its mem.c), which the kernel refuses for one larger than the node's memory.
func (s *Set) ExemptReservations() error {
	for _, process := range s.tree {
		name := fmt.Sprintf("mm-%d.img", process.GetPid())
		spaces, err := read[mm.MmEntry](s.dir, name, "MM")
		if err != nil {
			return err
		}
		if len(spaces) == 0 {
			continue // It is a zombie.
		}
		edited := false
		for _, area := range spaces[0].GetVmas() {
			// For huge pages, the flag would give up a guarantee that the source had.
			isPrivate := area.GetFlags()&(unix.MAP_TYPE|unix.MAP_HUGETLB) == unix.MAP_PRIVATE
			if isPrivate && area.GetProt()&unix.PROT_WRITE == 0 && area.GetEnd()-area.GetStart() >= minReservationBytes {
				area.Flags = new(area.GetFlags() | unix.MAP_NORESERVE)
				edited = true
			}
		}
		if !edited {
			continue
		}
		if err := write(s.dir, name, "MM", spaces...); err != nil {
			return err
		}
	}
	return nil
}
