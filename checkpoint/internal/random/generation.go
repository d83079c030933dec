package random

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
)

// GenerationFile lies in /dev, and has a 32-bit counter. AWS-LC maps it if it exists, and reseeds when the counter changes.
const GenerationFile = "sysgenid"

// CreateGeneration makes the counter in the /dev of a container that has not run yet, unless the node has passed on its own.
func CreateGeneration(dev *os.Root) error {
	f, err := dev.OpenFile(GenerationFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Chmod(0o444), binary.Write(f, binary.NativeEndian, uint32(0)), f.Close())
}

// AdvanceGeneration counts a restore, if f is the counter. It writes in place, since the file is mapped.
func AdvanceGeneration(f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() != 4 {
		return err
	}
	var generation uint32
	if err := binary.Read(f, binary.NativeEndian, &generation); err != nil {
		return err
	}
	return binary.Write(io.NewOffsetWriter(f, 0), binary.NativeEndian, generation+1)
}
