package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit"
)

// PagesWritten reads the statistics that a dump left in its work directory.
func PagesWritten(workDir string) (uint64, error) {
	stats, err := crit.GetDumpStats(workDir)
	return stats.GetPagesWritten(), err
}

// Flatten moves the images of a dump to dest, with the pages that it left to
// earlier dumps put in. chain has its directory and then theirs, newest first.
func Flatten(ctx context.Context, dest string, chain []string) error {
	entries, err := os.ReadDir(chain[0])
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "pagemap-"):
			err = flattenPages(ctx, dest, chain, name)
		case entry.Type().IsRegular() && !strings.HasPrefix(name, "pages-"):
			err = os.Rename(filepath.Join(chain[0], name), filepath.Join(dest, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// generation is one dump's pages of an address space.
type generation struct {
	*pageMap
	pages *os.File
}

func flattenPages(ctx context.Context, dest string, chain []string, name string) error {
	var generations []generation
	for _, dir := range chain {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			break // The process is younger than that dump.
		}
		m, err := readPageMap(dir, name)
		if err != nil {
			return err
		}
		pages, err := os.Open(filepath.Join(dir, m.pagesFile()))
		if err != nil {
			return err
		}
		defer pages.Close()
		generations = append(generations, generation{m, pages})
	}
	last := generations[0]
	out, err := os.OpenFile(filepath.Join(dest, last.pagesFile()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	for i, run := range last.runs {
		if err := copyRun(ctx, out, run, generations); err != nil {
			return fmt.Errorf("merge %s: %w", name, err)
		}
		if run.flags&pageInParent != 0 {
			last.runs[i].flags = pagePresent
		}
	}
	return errors.Join(last.write(dest, name), out.Close())
}

// copyRun appends the pages of a run of the first generation.
func copyRun(ctx context.Context, out *os.File, run Run, generations []generation) error {
	if run.flags&pageInParent == 0 {
		return copyPages(ctx, out, generations[0].pages, run)
	}
	found := uint64(0)
	if older := generations[1:]; len(older) > 0 {
		first, after := Overlapping(older[0].runs, run.Address, run.End())
		for _, part := range older[0].runs[first:after] {
			part = part.Clip(run.Address, run.End())
			if err := copyRun(ctx, out, part, older); err != nil {
				return err
			}
			found += part.Length
		}
	}
	if found != run.Length {
		return fmt.Errorf("no round has the pages at %#x", run.Address)
	}
	return nil
}

func copyPages(ctx context.Context, out, in *os.File, run Run) error {
	const step = 64 << 20
	_, err := in.Seek(int64(run.Offset), io.SeekStart)
	for left := int64(run.Length); left > 0 && err == nil; left -= step {
		if err = context.Cause(ctx); err == nil {
			_, err = io.CopyN(out, in, min(left, step)) // The kernel copies, or shares the blocks.
		}
	}
	return err
}
