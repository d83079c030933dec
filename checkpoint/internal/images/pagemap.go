package images

import (
	"fmt"
	"math"
	"os"
	"sort"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/inventory"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pagemap"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// CRIU's flags for a run of pages.
const (
	pageInParent = 1 << iota
	pageLazy
	pagePresent

	knownPageFlags = pageInParent | pageLazy | pagePresent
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
	// savedBytes is the size that the file of pages must have.
	savedBytes uint64
}

func (m *pageMap) pagesFile() string { return fmt.Sprintf("pages-%d.img", m.id) }

func pageMapName(pid uint32) string { return fmt.Sprintf("pagemap-%d.img", pid) }

// errUnknownLayout refuses images in which a run's offset is not the sum of the lengths before it.
func errUnknownLayout(name string) error {
	return fault.New(codes.FailedPrecondition, "CRIU image %s describes compressed or padded pages, or another layout that cri-shim cannot read; "+
		"leave out pre-copy and lazy restore, or take the checkpoint with CRIU's compression off", name)
}

// checkUncompressed reads the inventory's field for the compression that CRIU gained after 4.2.
func checkUncompressed(dir string) error {
	const compressField = 15
	entries, err := read[inventory.InventoryEntry](dir, "inventory.img", "INVENTORY")
	for _, entry := range entries {
		if NewerField(entry, compressField) != 0 {
			return errUnknownLayout("inventory.img")
		}
	}
	return err
}

// readPageMap refuses every field and flag that it does not know: any of them may
// move the pages in their file, and write would drop it.
func readPageMap(dir, name string) (*pageMap, error) {
	messages, err := readMessages(dir, name, "PAGEMAP")
	if err != nil {
		return nil, err
	}
	var head pagemap.PagemapHead
	if len(messages) == 0 || proto.Unmarshal(messages[0], &head) != nil {
		return nil, fmt.Errorf("CRIU image %s is missing or has no header", name)
	}
	if len(newerFields(&head)) > 0 {
		return nil, errUnknownLayout(name)
	}
	m := &pageMap{id: head.GetPagesId()}
	var previousEnd uint64
	for _, message := range messages[1:] {
		run, err := decodeRun(name, message)
		if err != nil {
			return nil, err
		}
		if run.Address < previousEnd {
			return nil, fmt.Errorf("CRIU image %s has pages out of order at %#x", name, run.Address)
		}
		previousEnd = run.End()
		run.Offset = m.savedBytes
		if run.flags&pagePresent != 0 {
			m.savedBytes += run.Length
		}
		m.runs = append(m.runs, run)
	}
	return m, nil
}

// decodeRun follows init_compat_pagemap_entry in CRIU's pagemap.c.
func decodeRun(name string, message []byte) (Run, error) {
	var entry pagemap.PagemapEntry
	if err := proto.Unmarshal(message, &entry); err != nil {
		return Run{}, fmt.Errorf("CRIU image %s: %w", name, err)
	}
	const wideCountField = 5 // Since CRIU 4.2.
	newer := newerFields(&entry)
	count, ok := newer[wideCountField]
	if !ok {
		count = uint64(entry.GetNrPages())
	}
	delete(newer, wideCountField)

	flags := entry.GetFlags()
	if entry.GetInParent() {
		flags |= pageInParent
	} else if entry.Flags == nil {
		flags = pagePresent
	}
	if len(newer) > 0 || flags&^knownPageFlags != 0 {
		return Run{}, errUnknownLayout(name)
	}
	if flags&pagePresent != 0 && flags&pageInParent != 0 {
		return Run{}, fmt.Errorf("CRIU image %s has the pages at %#x in two places", name, entry.GetVaddr())
	}
	run := Run{Address: entry.GetVaddr(), Length: count * pageSize, flags: flags}
	if run.Address%pageSize != 0 || count > math.MaxUint32 || run.End() <= run.Address {
		return Run{}, fmt.Errorf("CRIU image %s has pages out of range at %#x", name, run.Address)
	}
	return run, nil
}

func (m *pageMap) write(dir, name string) error {
	entries := []proto.Message{&pagemap.PagemapHead{PagesId: &m.id}}
	for _, r := range m.runs {
		entries = append(entries, &pagemap.PagemapEntry{Vaddr: &r.Address, NrPages: new(uint32(r.Length / pageSize)), Flags: &r.flags})
	}
	return write(dir, name, "PAGEMAP", entries...)
}
