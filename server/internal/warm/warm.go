// Package warm restores pods through kubelet's ordinary calls, and captures those
// that ask for it. It decides which checkpoint a container gets and when one is
// taken; the checking and restoring are package checkpoint's.
package warm

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/pulls"
)

var (
	starts = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "cri_shim_warm_starts_total", Help: "First starts of containers that asked for a warm start: restored, or why not.",
	}, []string{"outcome"})
	events = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "cri_shim_warm_checkpoints_total", Help: "What happened to the checkpoints of warm starts.",
	}, []string{"event"})
)

// unsupported is the outcome for a pod that can be neither restored nor captured here.
const unsupported = "unsupported"

// Config is the operator's.
type Config struct {
	// Namespaces are those whose pods may ask. With none, warm starts are off.
	Namespaces []string
	// Remote has no Repository unless checkpoints are shared between nodes.
	Remote transfer.Remote
}

// Node is what a Starter works with.
type Node struct {
	Containerd  *runtime.Client
	Checkpoints *checkpoint.Manager
	// Pull runs a download under the limit on pulls.
	Pull func(context.Context, pulls.Request, func(context.Context) error) error
}

// Starter serves the pods of one node.
type Starter struct {
	Config
	Node
	dir     string
	history history
	// pushing lets one push run at a time.
	pushing sync.Mutex

	mu   sync.Mutex
	pods map[string]*pod

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
}

// New returns a Starter that knows the pods which an earlier one left in stateDir.
func New(config Config, node Node, stateDir string) *Starter {
	s := &Starter{Config: config, Node: node, dir: filepath.Join(stateDir, "warm"), pods: map[string]*pod{}}
	s.history.families = map[string]*lineage{}
	s.life, s.end = context.WithCancel(context.Background())
	s.load()
	return s
}

// Close ends the captures and transfers that are under way.
func (s *Starter) Close() {
	s.end()
	s.background.Wait()
}

func (s *Starter) spawn(fn func(context.Context)) {
	s.background.Go(func() { _ = fault.Contain(func() error { fn(s.life); return nil })() })
}

func podName(config *cri.PodSandboxConfig) string {
	return config.GetMetadata().GetNamespace() + "/" + config.GetMetadata().GetName()
}

// Wants reports whether a pod asks for a warm start and may.
func (s *Starter) Wants(config *cri.PodSandboxConfig) bool {
	if !isAsked(config) {
		return false
	}
	allowed := slices.Contains(s.Namespaces, config.GetMetadata().GetNamespace())
	if !allowed {
		slog.Info("ignoring a pod's request for a warm start; --warm-start-namespace does not list its namespace", "pod", podName(config))
	}
	return allowed
}

// RunPod has run create the sandbox of a pod that Wants a warm start, on a handler that allows one if it can.
func (s *Starter) RunPod(ctx context.Context, req *cri.RunPodSandboxRequest, run func(*cri.RunPodSandboxRequest) (id string, _ error)) error {
	p := s.admit(req.GetConfig().GetMetadata())
	if p == nil {
		_, err := run(req)
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if restorable, err := s.Checkpoints.Restorable(ctx, req); err != nil {
		p.Cold, p.Outcome = err.Error(), unsupported
	} else {
		req = restorable
	}
	id, err := run(req)
	if err != nil {
		return err
	}
	s.mu.Lock()
	p.Sandbox, p.sandbox = id, id
	s.mu.Unlock()
	_ = os.MkdirAll(s.dir, 0o700) // The save says if it failed.
	if err := p.save(); err != nil {
		p.Cold, p.Outcome = "cri-shim cannot keep its record of the pod: "+err.Error(), unsupported
	}
	return nil
}
