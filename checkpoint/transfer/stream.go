package transfer

import (
	"context"
	"io"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// stream reads what a function writes in the background, and then that function's error.
type stream struct {
	*io.PipeReader
	cancel context.CancelFunc
	done   chan struct{}
}

func startStream(ctx context.Context, write func(context.Context, io.Writer) error) stream {
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	s := stream{PipeReader: reader, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		err := fault.Contain(func() error { return write(ctx, writer) })()
		writer.CloseWithError(err)
	}()
	return s
}

// stop returns once the function has, so that its files can be removed.
func (s stream) stop() {
	s.cancel()
	_ = s.Close()
	<-s.done
}
