// Package imagestest writes CRIU images for tests, such as those that only a
// forger or a later CRIU would write. It shares no code with package images.
package imagestest

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/magic"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Encode returns an image of the given kind. Required fields that are unset become zero.
func Encode(t testing.TB, kind string, entries ...proto.Message) []byte {
	t.Helper()
	magics := magic.LoadMagic().ByName
	var data []byte
	switch kind {
	case "INVENTORY":
	case "STATS":
		data = binary.LittleEndian.AppendUint32(data, uint32(magics["IMG_SERVICE"]))
	default:
		data = binary.LittleEndian.AppendUint32(data, uint32(magics["IMG_COMMON"]))
	}
	data = binary.LittleEndian.AppendUint32(data, uint32(magics[kind]))
	for _, entry := range entries {
		fillRequired(entry.ProtoReflect())
		encoded, err := proto.Marshal(entry)
		require.NoError(t, err)
		data = binary.LittleEndian.AppendUint32(data, uint32(len(encoded)))
		data = append(data, encoded...)
	}
	return data
}

// Write puts the result of Encode in a directory.
func Write(t testing.TB, dir, name, kind string, entries ...proto.Message) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), Encode(t, kind, entries...), 0o600))
}

// AddNewerField gives a message a numeric field that go-criu v7 does not know.
func AddNewerField(m proto.Message, field protowire.Number, value uint64) {
	unknown := protowire.AppendTag(m.ProtoReflect().GetUnknown(), field, protowire.VarintType)
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(unknown, value))
}

func fillRequired(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.Cardinality() == protoreflect.Required && !m.Has(field) {
			m.Set(field, m.NewField(field))
		}
		if field.Message() == nil || !m.Has(field) {
			continue
		}
		if !field.IsList() {
			fillRequired(m.Get(field).Message())
			continue
		}
		list := m.Get(field).List()
		for j := range list.Len() {
			fillRequired(list.Get(j).Message())
		}
	}
}
