package images

import (
	"fmt"
	"os"
	"sort"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/pagemap"
	"google.golang.org/protobuf/proto"
)

// CRIU's flags for a run of pages.
const (
	pageInParent = 1 << iota
	pageLazy
	pagePresent
)

var pageSize = uint64(os.Getpagesize())

// Run is consecutive saved pages.
type Run struct {
	Address uint64
	Length  uint64
	// Offset is its place in the file of pages.
	Offset uint64
	flags  uint32
}

// End is the first address after the run.
func (r Run) End() uint64 { return r.Address + r.Length }

// Clip returns the part of the run between two addresses, which may be empty.
func (r Run) Clip(start, end uint64) Run {
	start = min(max(start, r.Address), r.End())
	end = min(max(end, start), r.End())
	return Run{Address: start, Length: end - start, Offset: r.Offset + start - r.Address, flags: r.flags}
}

// Overlapping finds the sorted runs that have pages between two addresses: they are runs[first:after].
func Overlapping(runs []Run, start, end uint64) (first, after int) {
	first = sort.Search(len(runs), func(i int) bool { return runs[i].End() > start })
	after = sort.Search(len(runs), func(i int) bool { return runs[i].Address >= end })
	return first, max(first, after)
}

// pageMap says where one address space's pages are. Its runs are sorted.
type pageMap struct {
	id   uint32
	runs []Run
}

func (m *pageMap) pagesFile() string { return fmt.Sprintf("pages-%d.img", m.id) }

func pageMapName(pid uint32) string { return fmt.Sprintf("pagemap-%d.img", pid) }

func readPageMap(dir, name string) (*pageMap, error) {
	messages, err := readMessages(dir, name, "PAGEMAP")
	if err != nil {
		return nil, err
	}
	var head pagemap.PagemapHead
	if len(messages) == 0 || proto.Unmarshal(messages[0], &head) != nil {
		return nil, fmt.Errorf("CRIU image %s is missing or has no header", name)
	}
	m := &pageMap{id: head.GetPagesId()}
	var offset, end uint64
	for _, message := range messages[1:] {
		var entry pagemap.PagemapEntry
		if err := proto.Unmarshal(message, &entry); err != nil {
			return nil, fmt.Errorf("CRIU image %s: %w", name, err)
		}
		// CRIU 4.2 moved the count to a wider field.
		const wideCount = 5
		count := max(uint64(entry.GetNrPages()), NewerField(&entry, wideCount))
		run := Run{Address: entry.GetVaddr(), Length: count * pageSize, Offset: offset, flags: entry.GetFlags()}
		if run.Address < end || run.Address%pageSize != 0 || count >= 1<<32 || run.End() <= run.Address {
			return nil, fmt.Errorf("CRIU image %s has pages out of order or range at %#x", name, run.Address)
		}
		if run.flags&pagePresent != 0 {
			offset += run.Length
		}
		m.runs = append(m.runs, run)
		end = run.End()
	}
	return m, nil
}

func (m *pageMap) write(dir, name string) error {
	entries := []proto.Message{&pagemap.PagemapHead{PagesId: &m.id}}
	for _, r := range m.runs {
		entries = append(entries, &pagemap.PagemapEntry{Vaddr: &r.Address, NrPages: new(uint32(r.Length / pageSize)), Flags: &r.flags})
	}
	return write(dir, name, "PAGEMAP", entries...)
}
