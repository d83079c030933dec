package transfer

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// replaceSource gives the name another checkpoint, and pushes that.
func (f *fixture) replaceSource() {
	require.NoError(f.t, f.source.Remove(ref))
	f.pages = append(f.pages, rand.Text()...)
	save(f.t, f.source, ref, f.pages)
	require.NoError(f.t, f.push())
}

func TestOneRepositoryWithImmutableTags(t *testing.T) {
	f := newFixture(t)
	f.SingleRepository = true
	var tags sync.Map
	var lost atomic.Value
	f.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		_, tag, isManifest := strings.Cut(r.URL.Path, "/v2/checkpoints/manifests/")
		switch {
		case !isManifest && r.URL.Path != "/v2/" && !strings.HasPrefix(r.URL.Path, "/v2/checkpoints/blobs/"):
			http.Error(w, "no such repository", http.StatusNotFound)
		case r.Method != http.MethodPut && tag == lost.Load():
			http.NotFound(w, r)
		case r.Method == http.MethodPut && isManifest:
			lost.CompareAndSwap(tag, "none")
			if _, exists := tags.LoadOrStore(tag, true); !exists {
				return false
			}
			http.Error(w, "the tag is immutable", http.StatusBadRequest)
		default:
			return false
		}
		return true
	}))
	lost.Store("none")
	for range 3 {
		f.replaceSource()
		require.NoError(t, f.pull(ref, store.Limits{}), "the newest is pulled")
	}
	require.ErrorContains(t, f.pull(store.Ref{Namespace: "other", Name: ref.Name}, store.Limits{}), "has no checkpoint")

	// A retention rule leaves a gap in the row, behind which there is an older checkpoint.
	gap := derivedTag(ref, "1")
	tags.Delete(gap)
	lost.Store(gap)
	f.replaceSource()
	require.NoError(t, f.pull(ref, store.Limits{}))
}

func TestRetryAfterIsHonoured(t *testing.T) {
	f := newFixture(t)
	var refused atomic.Pointer[time.Time]
	var waited atomic.Int64
	f.intercept.Store(new(func(w http.ResponseWriter, _ *http.Request) bool {
		if first := refused.Load(); first != nil {
			waited.CompareAndSwap(0, int64(time.Since(*first)))
			return false
		}
		refused.Store(new(time.Now()))
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}))
	require.NoError(t, f.push())
	require.GreaterOrEqual(t, time.Duration(waited.Load()), time.Second)

	requests := f.stallOn(func(*http.Request) bool { return true }, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	require.InDelta(t, time.Hour.Seconds(), RetryAfter(f.push()).Seconds(), 120)
	require.EqualValues(t, 1, requests.Load())
}

func TestPagesThatProcessesShareAreSentOnce(t *testing.T) {
	const page = 4096
	f := newFixture(t)
	random := func(pages int) []byte {
		data := make([]byte, pages*page)
		_, _ = rand.Read(data)
		return data
	}
	shared := random(256)
	files := map[string][]byte{
		"pages-1.img": shared,
		"pages-2.img": bytes.Join([][]byte{random(3), shared[:100*page], random(1), shared[101*page:]}, nil),
		"pages-3.img": bytes.Join([][]byte{shared[7*page:], make([]byte, 2*page), []byte("a tail")}, nil),
	}
	require.NoError(t, f.source.Remove(ref))
	draft, err := f.source.Draft(ref, store.Named)
	require.NoError(t, err)
	defer draft.Close()
	images := format.ContainerPath(0, format.ImagesDir)
	require.NoError(t, os.MkdirAll(filepath.Join(draft.Dir, images), 0o700))
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(draft.Dir, images, name), content, 0o600))
	}
	require.NoError(t, format.Complete(t.Context(), draft.Dir, &format.Manifest{ID: "shared", Containers: []format.Container{{Name: "app"}}}))
	_, err = draft.Commit()
	require.NoError(t, err)
	require.NoError(t, f.push())

	artifact, err := f.Find(t.Context(), ref)
	require.NoError(t, err)
	var sent int64
	for _, part := range artifact.statement.Parts {
		sent += part.Size
	}
	require.Less(t, sent, int64(len(shared)+8*page))
	entry, err := artifact.Pull(t.Context(), store.New(t.TempDir(), store.Limits{}), PullOptions{})
	require.NoError(t, err)
	for name, content := range files {
		pulled, err := os.ReadFile(filepath.Join(entry.Path, images, name))
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, pulled), name)
	}
}

func TestFetchingAheadEvictsNothing(t *testing.T) {
	f := newFixture(t)
	s := store.New(t.TempDir(), store.Limits{MaxSize: int64(len(f.pages))})
	inUse := store.Ref{Namespace: "shop", Name: store.AutomaticPrefix + "in-use"}
	save(t, s, inUse, []byte("pages"))
	artifact, err := f.Find(t.Context(), ref)
	require.NoError(t, err)
	gaveWay := 0
	ahead := PullOptions{Eviction: store.EvictsNothing, GiveWay: func(context.Context) { gaveWay++ }}

	_, err = artifact.Pull(t.Context(), s, ahead)
	require.ErrorContains(t, err, "does not fit")
	require.NoError(t, s.Remove(inUse))
	_, err = artifact.Pull(t.Context(), s, ahead)
	require.NoError(t, err)
	require.Len(t, artifact.statement.Parts, gaveWay)
}
