//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const password = "correct-horse"

// slowRegistry wants a password, and makes a pull of an image wait until that image is released.
type slowRegistry struct {
	*node.Registry
	t *testing.T

	mu       sync.Mutex
	released map[string]bool
	// hanging and asked count the requests for an image's tag: those now open, and all so far.
	hanging, asked map[string]int
	mostHanging    int
}

func newSlowRegistry(t *testing.T) *slowRegistry {
	r := &slowRegistry{t: t, released: map[string]bool{}, hanging: map[string]int{}, asked: map[string]int{}}
	var err error
	r.Registry, err = node.StartRegistry("127.0.0.1:0", func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if _, given, _ := req.BasicAuth(); given != password {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			if image, ok := strings.CutSuffix(strings.TrimPrefix(req.URL.Path, "/v2/"), "/manifests/latest"); ok {
				r.hang(req.Context(), image)
			}
			next.ServeHTTP(w, req)
		})
	})
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *slowRegistry) locked(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fn()
}

func (r *slowRegistry) isReleased(image string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.released[image]
}

func (r *slowRegistry) hang(ctx context.Context, image string) {
	r.locked(func() {
		r.asked[image]++
		r.hanging[image]++
		r.mostHanging = max(r.mostHanging, len(r.hanging))
	})
	for !r.isReleased(image) && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	r.locked(func() {
		r.hanging[image]--
		if r.hanging[image] == 0 {
			delete(r.hanging, image)
		}
	})
}

func (r *slowRegistry) add(images ...string) *slowRegistry {
	for _, name := range images {
		image, err := node.NewImage(v1.Config{}, node.Layer(node.File{Name: "unique", Content: rand.Text()}))
		require.NoError(r.t, err)
		require.NoError(r.t, r.Push(name, image))
	}
	return r
}

func (r *slowRegistry) release(images ...string) {
	r.locked(func() {
		for _, image := range images {
			r.released[image] = true
		}
	})
}

func (r *slowRegistry) awaitHanging(images ...string) {
	r.t.Helper()
	eventually(r.t, func() (err error) {
		r.locked(func() {
			now := slices.Sorted(maps.Keys(r.hanging))
			err = unless(slices.Equal(now, images), "hanging: %v", now)
		})
		return err
	})
}

func (r *slowRegistry) timesAsked(image string) (count int) {
	r.locked(func() { count = r.asked[image] })
	return count
}

// pull asks as kubelet would, for a new pod in a namespace.
func (r *slowRegistry) pull(ctx context.Context, image, namespace, password string) <-chan error {
	pod := node.PodConfig("puller")
	pod.Metadata.Namespace = namespace
	pod.Annotations = map[string]string{"kubernetes.io/config.seen": rand.Text()}
	return async(func() error {
		_, err := n.Images.PullImage(ctx, &cri.PullImageRequest{
			Image:         &cri.ImageSpec{Image: r.Address + "/" + image + ":latest", Annotations: pod.GetAnnotations()},
			Auth:          &cri.AuthConfig{Username: "user", Password: password},
			SandboxConfig: pod,
		})
		return err
	})
}

// queue starts a pull and returns when cri-shim has logged that it waits.
func (r *slowRegistry) queue(ctx context.Context, image, namespace string) <-chan error {
	result := r.pull(ctx, image, namespace, password)
	eventually(r.t, func() error {
		waits := regexp.MustCompile("waiting for a slot.* image=" + r.Address + "/" + image + ":")
		return unless(waits.MatchString(n.Shim.Log()), "the wait for %s is not in the log", image)
	})
	return result
}

func requireAll(t *testing.T, results ...<-chan error) {
	t.Helper()
	for _, result := range results {
		require.NoError(t, <-result)
	}
}

func TestSlowRegistryDoesNotStarveAnother(t *testing.T) {
	serveWith(t, "--max-parallel-pulls", "2")
	a := newSlowRegistry(t).add("a1", "a2", "a3", "a4", "a5")
	b := newSlowRegistry(t).add("small")
	b.release("small")
	results := []<-chan error{a.pull(ctx(t), "a1", "team", password), a.pull(ctx(t), "a2", "team", password)}
	a.awaitHanging("a1", "a2")
	results = append(results, a.queue(ctx(t), "a3", "team"), a.queue(ctx(t), "a4", "team"), a.queue(ctx(t), "a5", "team"))
	small := b.queue(ctx(t), "small", "team")

	_, err := n.Images.ListImages(ctx(t), &cri.ListImagesRequest{})
	require.NoError(t, err, "other image calls never wait")
	require.Zero(t, b.timesAsked("small"))
	a.release("a1")
	require.NoError(t, <-small)
	a.awaitHanging("a2", "a3")

	a.release("a2", "a3", "a4", "a5")
	requireAll(t, results...)
	require.Equal(t, 2, a.mostHanging)
	require.NotContains(t, n.Shim.Log(), password)
}

func TestPerRegistryLimitKeepsASlotFree(t *testing.T) {
	serveWith(t, "--max-parallel-pulls", "2", "--max-parallel-pulls-per-registry", "1")
	a := newSlowRegistry(t).add("a1", "a2")
	b := newSlowRegistry(t).add("small")
	b.release("small")
	first := a.pull(ctx(t), "a1", "", password)
	a.awaitHanging("a1")
	second := a.queue(ctx(t), "a2", "")
	require.NoError(t, <-b.pull(ctx(t), "small", "", password))
	a.release("a1", "a2")
	requireAll(t, first, second)
}

func TestPullOrderAndQueueBound(t *testing.T) {
	serveWith(t, "--max-parallel-pulls", "1", "--max-queued-pulls", "3")
	r := newSlowRegistry(t).add("busy1", "busy2", "quiet", "system")
	results := []<-chan error{r.pull(ctx(t), "busy1", "busy", password)}
	r.awaitHanging("busy1")
	results = append(results, r.queue(ctx(t), "busy2", "busy"), r.queue(ctx(t), "quiet", "quiet"))
	shortDeadline, cancel := context.WithTimeout(ctx(t), 2*time.Second)
	defer cancel()
	late := r.queue(shortDeadline, "late", "quiet")
	refused(t, <-r.pull(ctx(t), "extra", "busy", password), codes.ResourceExhausted, "--max-queued-pulls")
	results = append(results, r.queue(ctx(t), "system", "kube-system"))
	refused(t, <-late, codes.DeadlineExceeded)

	for _, image := range []string{"busy1", "system", "quiet", "busy2"} {
		r.awaitHanging(image)
		r.release(image)
	}
	requireAll(t, results...)
	require.Zero(t, r.timesAsked("late"), "a pull whose deadline passed in the queue never reaches containerd")
}

func TestIdenticalPullsShareOne(t *testing.T) {
	r := newSlowRegistry(t).add("shared", "abandoned")
	leaver, leave := context.WithCancel(ctx(t))
	first := r.pull(leaver, "shared", "team", password)
	r.awaitHanging("shared")
	var results []<-chan error
	for i := range 20 {
		results = append(results, r.pull(ctx(t), "shared", fmt.Sprint("team", i%2), password))
	}
	requireWaiting(t, results...)
	require.Error(t, <-r.pull(ctx(t), "shared", "team", "wrong"))
	leave()
	refused(t, <-first, codes.Canceled)
	requireWaiting(t, results...)
	r.release("shared")
	requireAll(t, results...)
	require.Equal(t, 1, r.timesAsked("shared"))

	require.NoError(t, <-r.pull(ctx(t), "shared", "team", password))
	require.Equal(t, 2, r.timesAsked("shared"), "a result is never cached")

	both, leaveBoth := context.WithCancel(ctx(t))
	r.pull(both, "abandoned", "a", password)
	r.pull(both, "abandoned", "b", password)
	r.awaitHanging("abandoned")
	leaveBoth()
	r.awaitHanging()
}

func TestPullTimeoutFreesASlot(t *testing.T) {
	serveWith(t, "--max-parallel-pulls", "1", "--pull-timeout", "3s")
	r := newSlowRegistry(t).add("stuck1", "stuck2", "fine")
	r.release("fine")
	first := r.pull(ctx(t), "stuck1", "", password)
	r.awaitHanging("stuck1")
	second := r.queue(ctx(t), "stuck2", "")
	fine := r.queue(ctx(t), "fine", "")
	refused(t, <-first, codes.DeadlineExceeded, "--pull-timeout")
	refused(t, <-second, codes.DeadlineExceeded, "--pull-timeout")
	require.NoError(t, <-fine, "it queued for longer than the timeout")
}
