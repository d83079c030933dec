package statefile

import (
	"bytes"
	"os"
	"slices"
)

// reserveBytes is how far a file from WriteReserved can grow on a full disk.
const reserveBytes = 16 << 10

// WriteReserved is Write for a file that must be replaceable even when the disk is full. It keeps a
// padded spare beside the file, overwrites the spare in place, and swaps the two. Readers must
// take turns with writers, since a file that is open may become the spare.
func (f Format[T]) WriteReserved(path string, value T) error {
	data, err := f.Encode(value)
	if err != nil {
		return err
	}
	spare, previous := path+".spare", path+".previous"
	// A writer that was killed in mid-swap left the spare under its other name, or a second name for the file.
	if _, err := os.Lstat(spare); err != nil {
		_ = os.Rename(previous, spare)
	}
	_ = os.Remove(previous)

	if err := overwrite(spare, data); err != nil {
		return err
	}
	isReplacing := os.Link(path, previous) == nil
	if err := os.Rename(spare, path); err != nil {
		return err
	}
	if !isReplacing {
		_ = overwrite(spare, data) // Without room for a new spare, the next write fails.
		return nil
	}
	_ = os.Rename(previous, spare) // The next write sees to it otherwise.
	return nil
}

// overwrite never shortens the file. It pads with spaces, which JSON ignores.
func overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	padding := bytes.Repeat([]byte(" "), max(int(info.Size())-len(data), reserveBytes))
	written, err := f.Write(slices.Concat(data, padding))
	if int64(written) >= max(info.Size(), int64(len(data))) {
		return nil // At worst, some of the reserve did not fit.
	}
	return err
}
