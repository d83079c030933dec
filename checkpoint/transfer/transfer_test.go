package transfer

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	memoryregistry "github.com/google/go-containerregistry/pkg/registry"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format/formattest"
	"github.com/cri-shim/cri-shim/checkpoint/store"
)

var ref = store.Ref{Namespace: "shop", Name: "cart"}

// fixture is a registry that wants a password and has had a checkpoint of several parts pushed to it.
type fixture struct {
	Remote
	t      *testing.T
	pages  []byte
	source *store.Store
	// editReply may change the body of a reply to a GET.
	editReply atomic.Pointer[func(path string, body []byte) []byte]
	// intercept may answer a request in the registry's place, and reports whether it has.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	// serveUnderOtherNames has the registry give the checkpoint for the namespace or name "other" too.
	serveUnderOtherNames atomic.Bool
}

func newFixture(t *testing.T) *fixture {
	partSize = 100 << 10
	f := &fixture{t: t, pages: []byte("a secret")}
	for len(f.pages) < 600<<10 {
		f.pages = append(f.pages, rand.Text()...)
	}
	server := httptest.NewServer(f.serve(memoryregistry.New(memoryregistry.Logger(log.New(io.Discard, "", 0)))))
	t.Cleanup(server.Close)
	f.Remote = Remote{Repository: server.URL + "/checkpoints", KeysDir: t.TempDir()}
	logins := t.TempDir()
	t.Setenv("DOCKER_CONFIG", logins)
	login := base64.StdEncoding.EncodeToString([]byte("node:password"))
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, server.Listener.Addr(), login)
	require.NoError(t, os.WriteFile(logins+"/config.json", config, 0o600))
	require.NoError(t, GenerateKeys(f.KeysDir))

	f.source = store.New(t.TempDir(), store.Limits{})
	save(t, f.source, ref, f.pages)
	require.NoError(t, f.push())
	return f
}

func save(t *testing.T, s *store.Store, ref store.Ref, pages []byte) {
	draft, err := s.Draft(ref, store.KindOfName(ref.Name))
	require.NoError(t, err)
	defer draft.Close()
	formattest.Write(t, draft.Dir, pages)
	_, err = draft.Commit()
	require.NoError(t, err)
}

func (f *fixture) push() error {
	lease, err := f.source.Use(ref)
	require.NoError(f.t, err)
	defer lease.Close()
	_, err = f.Push(f.t.Context(), lease, new(Progress))
	return err
}

// serve fails the second upload once.
func (f *fixture) serve(backend http.Handler) http.HandlerFunc {
	var uploads atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.Method == http.MethodPut && uploads.Add(1) == 2 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		if intercept := f.intercept.Load(); intercept != nil {
			answered := (*intercept)(w, r)
			if answered {
				return
			}
		}
		if f.serveUnderOtherNames.Load() {
			r.URL.Path = strings.NewReplacer("/other/", "/shop/", "/manifests/other", "/manifests/cart").Replace(r.URL.Path)
		}
		edit := f.editReply.Load()
		if r.Method != http.MethodGet || edit == nil {
			backend.ServeHTTP(w, r)
			return
		}
		recorder := httptest.NewRecorder()
		backend.ServeHTTP(recorder, r)
		w.Header().Set("Content-Type", recorder.Header().Get("Content-Type"))
		w.Header().Set("Content-Length", fmt.Sprint(recorder.Body.Len()))
		_, _ = w.Write((*edit)(r.URL.Path, recorder.Body.Bytes()))
	}
}

func (f *fixture) pull(ref store.Ref, limits store.Limits) error {
	dir := f.t.TempDir()
	artifact, err := f.Find(f.t.Context(), ref)
	if err != nil {
		return err
	}
	entry, err := artifact.Pull(f.t.Context(), store.New(dir, limits), PullOptions{})
	if err != nil {
		left, _ := filepath.Glob(dir + "/*/*/*")
		require.Empty(f.t, left)
		return err
	}
	pages, err := os.ReadFile(filepath.Join(entry.Path, formattest.Pages))
	require.True(f.t, bytes.Equal(f.pages, pages))
	return err
}

func TestRoundTripOverAFlakyRegistry(t *testing.T) {
	f := newFixture(t)
	var parts atomic.Int32
	f.editReply.Store(new(func(_ string, body []byte) []byte {
		if bytes.Contains(body, f.pages[:8]) {
			t.Error("the registry has the secret")
		}
		if len(body) > int(partSize) && parts.Add(1) == 2 {
			return body[:1000]
		}
		return body
	}))
	require.NoError(t, f.pull(ref, store.Limits{}))
	require.Greater(t, parts.Load(), int32(2))
	require.ErrorContains(t, f.pull(ref, store.Limits{MaxSize: 1000}), "does not fit")
	f.editReply.Store(nil)
	require.ErrorContains(t, f.pull(store.Ref{Namespace: "shop", Name: "absent"}, store.Limits{}), "has no checkpoint")
}

func TestOnlyAnOperatorsPullEvictsANamedCheckpoint(t *testing.T) {
	f := newFixture(t)
	s := store.New(t.TempDir(), store.Limits{MaxSize: int64(len(f.pages))})
	saved := store.Ref{Namespace: "shop", Name: "saved"}
	save(t, s, saved, []byte("pages"))
	artifact, err := f.Find(t.Context(), ref)
	require.NoError(t, err)

	_, err = artifact.Pull(t.Context(), s, PullOptions{Eviction: store.EvictsAutomatic})
	require.ErrorContains(t, err, "does not fit")
	require.True(t, s.Has(saved))

	_, err = artifact.Pull(t.Context(), s, PullOptions{})
	require.NoError(t, err)
	require.False(t, s.Has(saved))
}

func TestTheKindTravelsThroughTheRegistry(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.source.Remove(ref))
	draft, err := f.source.Draft(ref, store.Automatic)
	require.NoError(t, err)
	defer draft.Close()
	formattest.Write(t, draft.Dir, f.pages)
	_, err = draft.Commit()
	require.NoError(t, err)
	require.NoError(t, f.push())

	artifact, err := f.Find(t.Context(), ref)
	require.NoError(t, err)
	require.Equal(t, store.Automatic, artifact.Kind)
	entry, err := artifact.Pull(t.Context(), store.New(t.TempDir(), store.Limits{}), PullOptions{})
	require.NoError(t, err)
	require.Equal(t, store.Automatic, entry.Kind)
}

func TestWhatDoesNotVerifyIsRefused(t *testing.T) {
	f := newFixture(t)
	f.serveUnderOtherNames.Store(true)
	require.ErrorContains(t, f.pull(store.Ref{Namespace: "other", Name: "cart"}, store.Limits{}), `signed as "shop/cart"`)
	require.ErrorContains(t, f.pull(store.Ref{Namespace: "shop", Name: "other"}, store.Limits{}), `signed as "shop/cart"`)

	f.editReply.Store(new(func(_ string, body []byte) []byte {
		if len(body) > int(partSize) {
			body[len(body)/2]++
		}
		return body
	}))
	require.ErrorContains(t, f.pull(ref, store.Limits{}), "not the one that was signed")
	f.editReply.Store(nil)

	own := f.KeysDir
	foreign := t.TempDir()
	require.NoError(t, GenerateKeys(foreign))
	require.ErrorContains(t, GenerateKeys(foreign), "not empty")
	f.KeysDir = foreign
	require.ErrorContains(t, f.pull(ref, store.Limits{}), "no key in trusted.pem")
	require.NoError(t, os.Rename(filepath.Join(own, trustedFile), filepath.Join(foreign, trustedFile)))
	require.ErrorContains(t, f.pull(ref, store.Limits{}), "no key in age.key")
	require.NoError(t, os.Chmod(filepath.Join(foreign, ageFile), 0o644))
	require.ErrorContains(t, f.pull(ref, store.Limits{}), "chmod 600")
}

func TestAPasswordInTheRepositoryIsNotRepeated(t *testing.T) {
	err := Remote{Repository: "https://node:hunter2@registry.example/checkpoints"}.Check()
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
}
