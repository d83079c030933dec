package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/stats"
)

// PagesWritten reads the statistics that a dump left in its work directory.
func PagesWritten(workDir string) (uint64, error) {
	entry, err := readOne[stats.StatsEntry](workDir, "stats-dump", "STATS")
	return entry.GetDump().GetPagesWritten(), err
}

// MergeRounds merges the rounds of a pre-copy into one set of images in dest, which takes
// each page from the newest round that has it. chain has their directories, newest first.
func MergeRounds(ctx context.Context, dest string, chain []string) error {
	for _, dir := range chain {
		if err := checkUncompressed(dir); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(chain[0])
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		switch {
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

// round is one dump's pages of an address space.
type round struct {
	pageMap *pageMap
	pages   *os.File
}

func openRound(dir, name string) (round, error) {
	m, err := readPageMap(dir, name)
	if err != nil {
		return round{}, err
	}
	path := filepath.Join(dir, m.pagesFile())
	info, err := os.Stat(path)
	if err != nil {
		return round{}, err
	}
	if uint64(info.Size()) != m.savedBytes {
		return round{}, errUnknownLayout(name)
	}
	pages, err := os.Open(path)
	return round{pageMap: m, pages: pages}, err
}

func flattenPages(ctx context.Context, dest string, chain []string, name string) error {
	var rounds []round
	for i, dir := range chain {
		if _, err := os.Stat(filepath.Join(dir, name)); i > 0 && errors.Is(err, fs.ErrNotExist) {
			break // The process is younger than that round.
		}
		r, err := openRound(dir, name)
		if err != nil {
			return err
		}
		defer r.pages.Close()
		rounds = append(rounds, r)
	}
	newest := rounds[0].pageMap
	out, err := os.OpenFile(filepath.Join(dest, newest.pagesFile()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	for i, run := range newest.runs {
		if err := copyRun(ctx, out, run, rounds); err != nil {
			return fmt.Errorf("merge %s: %w", name, err)
		}
		if run.flags&pageInParent != 0 {
			newest.runs[i].flags = pagePresent
		}
	}
	return errors.Join(newest.write(dest, name), out.Close())
}

// copyRun appends the pages of a run of the newest of the rounds.
func copyRun(ctx context.Context, out *os.File, run Run, rounds []round) error {
	if run.flags&pagePresent != 0 {
		return copyPages(ctx, out, rounds[0].pages, run)
	}
	var found uint64
	older := rounds[1:]
	if run.flags&pageInParent != 0 && len(older) > 0 {
		first, after := Overlapping(older[0].pageMap.runs, run.Address, run.End())
		for _, part := range older[0].pageMap.runs[first:after] {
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

// copyPages works in chunks so that it can be cancelled.
func copyPages(ctx context.Context, out, in *os.File, run Run) error {
	const chunkBytes = 64 << 20
	if _, err := in.Seek(int64(run.Offset), io.SeekStart); err != nil {
		return err
	}
	for left := int64(run.Length); left > 0; left -= chunkBytes {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// Between two files the kernel copies, or shares the blocks.
		if _, err := io.CopyN(out, in, min(left, chunkBytes)); err != nil {
			return err
		}
	}
	return nil
}
