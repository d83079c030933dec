package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/checkpoint-restore/go-criu/v7/magic"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Limits on an image that is decoded in memory.
const (
	maxImageBytes = 64 << 20
	maxMessages   = 4 << 20
)

var magics = magic.LoadMagic().ByName

// message is a pointer to a generated struct.
type message[T any] interface {
	*T
	proto.Message
}

// An image is a magic number or two, then messages that each follow their length.
// go-criu's crit package reads the same, but allocates whatever length a file claims.
func header(kind string) []byte {
	var magic []byte
	switch kind {
	case "INVENTORY":
	case "STATS", "IRMAP_CACHE":
		magic = binary.LittleEndian.AppendUint32(magic, uint32(magics["IMG_SERVICE"]))
	default:
		magic = binary.LittleEndian.AppendUint32(magic, uint32(magics["IMG_COMMON"]))
	}
	return binary.LittleEndian.AppendUint32(magic, uint32(magics[kind]))
}

func split(data []byte, kind string) ([][]byte, error) {
	const lengthBytes = 4
	data, ok := bytes.CutPrefix(data, header(kind))
	if !ok {
		return nil, errors.New("wrong magic number")
	}
	var messages [][]byte
	for len(data) > 0 {
		if len(data) < lengthBytes {
			return nil, errors.New("cut short")
		}
		end := lengthBytes + int(binary.LittleEndian.Uint32(data))
		if end > len(data) {
			return nil, errors.New("cut short")
		}
		if len(messages) == maxMessages {
			return nil, fmt.Errorf("more than %d entries", maxMessages)
		}
		messages = append(messages, data[lengthBytes:end])
		data = data[end:]
	}
	return messages, nil
}

// read returns an image's entries. CRIU leaves out an image that has none.
func read[T any, P message[T]](dir, name, kind string) ([]P, error) {
	messages, err := readMessages(dir, name, kind)
	if err != nil {
		return nil, err
	}
	var entries []P
	for _, encoded := range messages {
		entry := P(new(T))
		if err := proto.Unmarshal(encoded, entry); err != nil {
			return nil, fmt.Errorf("CRIU image %s: %w", name, err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func readMessages(dir, name, kind string) ([][]byte, error) {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if info.Size() > maxImageBytes {
		return nil, fmt.Errorf("CRIU image %s is over the limit of %d bytes", name, maxImageBytes)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	messages, err := split(data, kind)
	if err != nil {
		return nil, fmt.Errorf("CRIU image %s: %w", name, err)
	}
	return messages, nil
}

// NewerField reads a number from a field that go-criu v7 does not know yet. It is zero if absent.
func NewerField(m proto.Message, field protowire.Number) uint64 { return newerFields(m)[field] }

// newerFields returns every field that go-criu v7 does not know. One that is not a number is zero.
func newerFields(m proto.Message) map[protowire.Number]uint64 {
	fields := map[protowire.Number]uint64{}
	rest := m.ProtoReflect().GetUnknown()
	for len(rest) > 0 {
		// proto.Unmarshal has checked the encoding.
		number, kind, tagBytes := protowire.ConsumeTag(rest)
		rest = rest[tagBytes:]
		fields[number] = 0
		if kind == protowire.VarintType {
			fields[number], _ = protowire.ConsumeVarint(rest)
		}
		rest = rest[protowire.ConsumeFieldValue(number, kind, rest):]
	}
	return fields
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
		data = binary.LittleEndian.AppendUint32(data, uint32(len(encoded)))
		data = append(data, encoded...)
	}
	// The old file may have a second name, from OpenUnedited.
	return errors.Join(remove(dir, name), os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

func remove(dir, name string) error {
	if err := os.Remove(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
