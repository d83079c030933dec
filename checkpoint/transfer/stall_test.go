package transfer

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

func shortenTimeouts(t *testing.T) {
	usualStall := stallTimeout
	usualReply := uploadReplyTimeout
	t.Cleanup(func() {
		stallTimeout = usualStall
		uploadReplyTimeout = usualReply
	})
	stallTimeout = time.Second
	uploadReplyTimeout = time.Second
}

func sendNothing(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // The server notices a closed connection only after the body.
	<-r.Context().Done()
}

// sendSlowly sends the headers, and then a byte at each interval.
func sendSlowly(interval time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for {
			_, _ = w.Write([]byte{0})
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
				return
			case <-time.After(interval):
			}
		}
	}
}

// stallOn has the registry answer the requests that match with a handler, and returns their count.
func (f *fixture) stallOn(matches func(*http.Request) bool, handler http.HandlerFunc) *atomic.Int32 {
	count := new(atomic.Int32)
	f.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		count.Add(1)
		handler(w, r)
		return true
	}))
	return count
}

func TestAStalledDownloadEnds(t *testing.T) {
	f := newFixture(t)
	artifact, err := f.Find(t.Context(), ref)
	require.NoError(t, err)
	isSecondPart := func(r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, artifact.statement.Parts[1].Digest.String())
	}
	shortenTimeouts(t)
	for name, handler := range map[string]http.HandlerFunc{
		"before the headers": sendNothing,
		"in the body":        sendSlowly(time.Hour),
		"in a trickle":       sendSlowly(10 * time.Millisecond),
	} {
		requests := f.stallOn(isSecondPart, handler)
		require.ErrorIs(t, f.pull(ref, store.Limits{}), errStalled, name)
		require.EqualValues(t, maxStalls, requests.Load(), name)
	}

	var stalledBefore atomic.Bool
	f.stallOn(func(r *http.Request) bool { return isSecondPart(r) && !stalledBefore.Swap(true) }, sendNothing)
	require.NoError(t, f.pull(ref, store.Limits{}), "a single stall is retried")

	f.stallOn(func(*http.Request) bool { return true }, sendNothing)
	_, err = f.Find(t.Context(), ref)
	require.ErrorIs(t, err, errStalled)
}

func TestAStalledUploadEnds(t *testing.T) {
	f := newFixture(t)
	shortenTimeouts(t)
	for _, step := range []string{"POST /v2/checkpoints/shop/blobs", "PUT /v2/checkpoints/shop/blobs", "PUT /v2/checkpoints/shop/manifests"} {
		requests := f.stallOn(func(r *http.Request) bool { return strings.HasPrefix(r.Method+" "+r.URL.Path, step) }, sendNothing)
		require.ErrorIs(t, f.push(), errStalled, step)
		require.EqualValues(t, maxStalls, requests.Load(), step)
	}
}

func TestAnUploadThatIsNotReadEnds(t *testing.T) {
	shortenTimeouts(t)
	uploadReplyTimeout = time.Hour
	done := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-done }))
	defer server.Close()
	defer close(done)

	const moreThanTheSocketsHold = 256 << 20
	client := http.Client{Transport: stallDetector{next: http.DefaultTransport}}
	resp, err := client.Post(server.URL, partType, io.LimitReader(rand.Reader, moreThanTheSocketsHold))
	if err == nil {
		defer resp.Body.Close()
	}
	require.ErrorIs(t, err, errStalled)
}
