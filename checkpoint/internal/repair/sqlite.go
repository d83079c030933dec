package repair

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

// maxFileIDCandidates bounds the places in one process that hold an open file's device and inode number.
const maxFileIDCandidates = 1 << 20

// FileID is a place in memory where SQLite keeps the device and inode number of an open database.
//
// A clone's files are copies, with other numbers. SQLite would take the database for one that has been moved, and refuse
// to write. Worse, a second connection would not find the first one's locks, and commits would be lost.
type FileID struct {
	// Descriptor is one of the database's.
	Descriptor
	Address uint64 `json:"address"`
	// Device and Inode are the two words that are expected there.
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

// FileIDBytes is the size of a FileID in memory.
const FileIDBytes = 16

// Databases returns the files of a frozen container that SQLite may have open.
// One that is new or encrypted has no header, but is open for reading and writing.
func Databases(held *holdings.Holdings) (files []holdings.File) {
	isDatabase := map[holdings.Inode]bool{}
	for _, file := range held.Files {
		if _, known := isDatabase[file.Inode]; !known && !file.IsReadWrite {
			isDatabase[file.Inode] = hasSQLiteHeader(file)
		}
		if file.IsReadWrite || isDatabase[file.Inode] {
			files = append(files, file)
		}
	}
	return files
}

func hasSQLiteHeader(file holdings.File) bool {
	const header = "SQLite format 3\x00"
	// Files of the kernel's, whose reads may block or have effects, take no room.
	var stat unix.Stat_t
	if unix.Stat(file.Link(), &stat) != nil || stat.Blocks == 0 {
		return false
	}
	f, err := os.OpenFile(file.Link(), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, len(header))
	_, err = io.ReadFull(f, start)
	return err == nil && string(start) == header
}

// FindFileIDs searches the saved memory, so it takes none of the frozen time.
//
// Two small numbers side by side could be anything. So a place counts only if memory also has a pointer to it that is
// followed by a descriptor of that very file. That is how a unixFile has referred to its unixInodeInfo since SQLite 3.7.
func FindFileIDs(ctx context.Context, set *images.Set, databases []holdings.File) (found []FileID, _ error) {
	byProcess := map[uint32][]holdings.File{}
	for _, file := range databases {
		byProcess[file.Process.InnerPID] = append(byProcess[file.Process.InnerPID], file)
	}
	for pid, files := range byProcess {
		ids, err := findFileIDs(files, func(visit images.MemoryVisitor) error { return set.ReadMemory(ctx, pid, FileIDBytes, visit) })
		if err != nil {
			return nil, fmt.Errorf("search the memory of %s: %w", files[0].Process, err)
		}
		found = append(found, ids...)
	}
	return found, nil
}

func findFileIDs(files []holdings.File, readMemory func(images.MemoryVisitor) error) (found []FileID, _ error) {
	candidates, err := findCandidates(files, readMemory)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	byNumber := map[int32]holdings.File{}
	for _, file := range files {
		byNumber[int32(file.Number)] = file
	}
	lowest, highest := ^uint64(0), uint64(0)
	for address := range candidates {
		lowest = min(lowest, address)
		highest = max(highest, address)
	}
	err = readMemory(func(_ uint64, data []byte) {
		for ; len(data) >= FileIDBytes; data = data[8:] {
			pointer := binary.NativeEndian.Uint64(data)
			if pointer < lowest || pointer > highest {
				continue
			}
			inode, isCandidate := candidates[pointer]
			file := byNumber[int32(binary.NativeEndian.Uint32(data[8:]))]
			if isCandidate && file.Inode == inode {
				found = append(found, FileID{Descriptor: descriptorOf(file.Descriptor), Address: pointer, Device: inode.Device, Inode: inode.Number})
				delete(candidates, pointer)
			}
		}
	})
	return found, err
}

// findCandidates returns the aligned places that hold the two numbers of one of the files.
func findCandidates(files []holdings.File, readMemory func(images.MemoryVisitor) error) (map[uint64]holdings.Inode, error) {
	wanted := map[holdings.Inode]bool{}
	lowest, highest := ^uint64(0), uint64(0)
	for _, file := range files {
		wanted[file.Inode] = true
		lowest = min(lowest, file.Inode.Device)
		highest = max(highest, file.Inode.Device)
	}
	candidates := map[uint64]holdings.Inode{}
	err := readMemory(func(address uint64, data []byte) {
		for i := 0; i+FileIDBytes <= len(data) && len(candidates) <= maxFileIDCandidates; i += 8 {
			device := binary.NativeEndian.Uint64(data[i:])
			if device < lowest || device > highest {
				continue
			}
			if inode := (holdings.Inode{Device: device, Number: binary.NativeEndian.Uint64(data[i+8:])}); wanted[inode] {
				candidates[address+uint64(i)] = inode
			}
		}
	})
	if len(candidates) > maxFileIDCandidates {
		return nil, fmt.Errorf("over %d places have an open file's inode number", maxFileIDCandidates)
	}
	return candidates, err
}

func encodeFileID(device, inode uint64) []byte {
	return binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, device), inode)
}

func (c *Clone) writeFileIDs(ids []FileID) error {
	for _, id := range ids {
		pid, err := c.pid(id.Process)
		if err != nil {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", pid, id.FD), &stat); err != nil {
			return fmt.Errorf("descriptor %d of process %d: %w", id.FD, id.Process, err)
		}
		if err := replaceMemory(pid, id.Address, encodeFileID(id.Device, id.Inode), encodeFileID(stat.Dev, stat.Ino)); err != nil {
			return fmt.Errorf("process %d at %#x: %w", id.Process, id.Address, err)
		}
	}
	return nil
}

// replaceMemory writes nothing unless it finds the expected bytes.
func replaceMemory(pid int, address uint64, expected, replacement []byte) error {
	memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	present := make([]byte, len(expected))
	if _, err := memory.ReadAt(present, int64(address)); err != nil {
		return err
	}
	if !bytes.Equal(present, expected) {
		return errors.New("its memory is not as the checkpoint says")
	}
	_, err = memory.WriteAt(replacement, int64(address))
	return err
}
