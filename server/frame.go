package server

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// frame is one encoded message, still in the buffers that gRPC read it into.
type frame struct{ data mem.BufferSlice }

func frameOf(data []byte) *frame { return &frame{data: mem.BufferSlice{mem.SliceBuffer(data)}} }

func encode(message proto.Message) (*frame, error) {
	data, err := proto.Marshal(message)
	return frameOf(data), err
}

// rewrite frees a frame and returns an edited one.
func rewrite[T any, M message[T]](f *frame, edit func(M) error) (*frame, error) {
	defer f.free()
	decoded := M(new(T))
	if err := f.decode(decoded); err != nil {
		return nil, err
	}
	if err := edit(decoded); err != nil {
		return nil, err
	}
	return encode(decoded)
}

// bytes joins the buffers, once. The result is valid until the frame is freed or sent.
func (f *frame) bytes() []byte {
	if len(f.data) != 1 {
		joined := f.data.MaterializeToBuffer(mem.DefaultBufferPool())
		f.data.Free()
		f.data = mem.BufferSlice{joined}
	}
	return f.data[0].ReadOnlyData()
}

// decode keeps unknown fields, so that encoding the message again loses nothing.
func (f *frame) decode(message proto.Message) error {
	if err := proto.Unmarshal(f.bytes(), message); err != nil {
		return fault.New(codes.InvalidArgument, "decode %s: %w", proto.MessageName(message), err)
	}
	return nil
}

// free returns the buffers to gRPC's pool. A frame that is never freed is merely collected.
func (f *frame) free() {
	f.data.Free()
	f.data = nil
}

// frameCodec moves frames without copying them.
type frameCodec struct{}

func (frameCodec) Name() string { return "proto" }

// Marshal hands the buffers over: gRPC frees them once they are written.
func (frameCodec) Marshal(v any) (mem.BufferSlice, error) {
	f := v.(*frame)
	data := f.data
	f.data = nil
	return data, nil
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	data.Ref()
	v.(*frame).data = data
	return nil
}
