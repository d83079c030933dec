package images

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/checkpoint-restore/go-criu/v7/magic"
	"google.golang.org/protobuf/proto"
)

// maxImageSize bounds an image that is decoded in memory.
const maxImageSize = 64 << 20

var magics = magic.LoadMagic().ByName

// message is a pointer to a generated struct.
type message[T any] interface {
	*T
	proto.Message
}

// An image is a magic number or two, then messages that each follow their length.
// go-criu's crit package reads the same, but allocates whatever length a file claims.
func header(kind string) []byte {
	var h []byte
	if kind != "INVENTORY" {
		h = binary.LittleEndian.AppendUint32(h, uint32(magics["IMG_COMMON"]))
	}
	return binary.LittleEndian.AppendUint32(h, uint32(magics[kind]))
}

func decode[T any, P message[T]](data []byte, kind string) ([]P, error) {
	h := header(kind)
	if len(data) < len(h) || string(data[:len(h)]) != string(h) {
		return nil, errors.New("wrong magic number")
	}
	var entries []P
	for data = data[len(h):]; len(data) > 0; {
		if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
			return nil, errors.New("cut short")
		}
		end := 4 + int(binary.LittleEndian.Uint32(data))
		entry := P(new(T))
		if err := proto.Unmarshal(data[4:end], entry); err != nil {
			return nil, err
		}
		entries, data = append(entries, entry), data[end:]
	}
	return entries, nil
}

// read returns an image's entries. CRIU leaves out an image that has none.
func read[T any, P message[T]](dir, name, kind string) ([]P, error) {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if info.Size() > maxImageSize {
		return nil, fmt.Errorf("CRIU image %s is over the limit of %d bytes", name, maxImageSize)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	entries, err := decode[T, P](data, kind)
	if err != nil {
		return nil, fmt.Errorf("CRIU image %s: %w", name, err)
	}
	return entries, nil
}

func readOne[T any, P message[T]](dir, name, kind string) (P, error) {
	entries, err := read[T, P](dir, name, kind)
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 {
		return nil, fmt.Errorf("CRIU image %s has %d entries instead of one", name, len(entries))
	}
	return entries[0], nil
}

// write replaces an image. Fields that go-criu does not know are kept.
func write[P proto.Message](dir, name, kind string, entries ...P) error {
	data := header(kind)
	for _, entry := range entries {
		encoded, err := proto.Marshal(entry)
		if err != nil {
			return fmt.Errorf("CRIU image %s: %w", name, err)
		}
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(encoded))), encoded...)
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o600)
}

func remove(dir, name string) error {
	if err := os.Remove(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
