package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// minProgressBytes is the least that counts as progress, so that a trickle is a stall too.
const minProgressBytes = 16 << 10

// These are variables for the tests' sake.
var (
	// stallTimeout is how long a request may go without progress.
	stallTimeout = 10 * time.Second
	// uploadReplyTimeout is longer, since a registry checks and stores an upload before it replies.
	uploadReplyTimeout = 30 * time.Second
)

var errStalled = errors.New("the registry has stalled")

// stallDetector is a transport that cancels a request once it stops making progress, in any of its phases.
type stallDetector struct{ next http.RoundTripper }

func (d stallDetector) RoundTrip(req *http.Request) (*http.Response, error) {
	watch := newStallWatch(req.Context())
	req = req.WithContext(watch.ctx)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = requestBody{ReadCloser: req.Body, watch: watch}
	}
	resp, err := d.next.RoundTrip(req)
	if err != nil {
		err = watch.explain(err)
		watch.stop()
		return nil, err
	}
	watch.restart(stallTimeout)
	resp.Body = responseBody{ReadCloser: resp.Body, watch: watch}
	return resp, nil
}

// stallWatch is the timer of one request.
type stallWatch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	// mu is needed because the transport sends the request's body from another goroutine.
	mu    sync.Mutex
	timer *time.Timer
	// movedBytes counts from the timer's last start.
	movedBytes int
}

func newStallWatch(ctx context.Context) *stallWatch {
	w := &stallWatch{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.restart(stallTimeout)
	return w
}

func (w *stallWatch) restart(timeout time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	w.movedBytes = 0
	w.timer = time.AfterFunc(timeout, func() { w.cancel(fmt.Errorf("%w: no progress for %s", errStalled, timeout)) })
}

func (w *stallWatch) moved(bytes int) {
	w.mu.Lock()
	w.movedBytes += bytes
	progressed := w.movedBytes >= minProgressBytes
	w.mu.Unlock()
	if progressed {
		w.restart(stallTimeout)
	}
}

func (w *stallWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.cancel(nil)
}

// explain replaces the error that a stall has caused with the stall.
func (w *stallWatch) explain(err error) error {
	cause := context.Cause(w.ctx)
	if errors.Is(cause, errStalled) {
		return cause
	}
	return err
}

type requestBody struct {
	io.ReadCloser
	watch *stallWatch
}

func (b requestBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.watch.restart(uploadReplyTimeout)
	} else {
		b.watch.moved(n)
	}
	return n, err
}

type responseBody struct {
	io.ReadCloser
	watch *stallWatch
}

func (b responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.watch.moved(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.watch.explain(err)
	}
	return n, err
}

func (b responseBody) Close() error {
	defer b.watch.stop()
	return b.ReadCloser.Close()
}
