package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// maxConnections keeps an agent from using up the descriptors that the CRI needs.
	maxConnections = 32
	readTimeout    = time.Minute
	// upkeepInterval is between retries of deletions, and between writes of the usage.
	upkeepInterval = 30 * time.Second
)

// Config has the parts of the daemon that the agent's requests act on.
type Config struct {
	Containerd *runtime.Client
	Store      *store.Store
	Remote     transfer.Remote
	// Checkpoint saves a pod.
	Checkpoint func(context.Context, *cri.CheckpointPodRequest) error
	// CheckNamespace fails for one in which the operator has not allowed warm starts.
	CheckNamespace func(namespace string) error
	// CountFailure is called for each capture that fails.
	CountFailure func()
	// Push shares a new checkpoint, if there is a registry.
	Push func(store.Ref)
}

// Service answers the agent.
type Service struct {
	state  *State
	config Config

	// lifetime ends with Serve's context.
	lifetime      context.Context
	background    sync.WaitGroup
	deletionAdded chan struct{}

	mu sync.Mutex
	// captures are by the UID of the request.
	captures map[string]*capture

	listing sync.Mutex
	// workloads are those of the last listing, by checkpoint ID.
	workloads map[string]workload
}

// Serve answers on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, state *State, config Config) {
	s := &Service{
		state:         state,
		config:        config,
		lifetime:      ctx,
		deletionAdded: make(chan struct{}, 1),
		captures:      map[string]*capture{},
	}
	web := &http.Server{Handler: s.routes(), ReadTimeout: readTimeout}
	s.background.Go(func() { _ = web.Serve(netutil.LimitListener(listener, maxConnections)) })
	s.keepUp(ctx)
	_ = web.Close()
	// A request that has the lock may still add a capture. Later ones see that the lifetime is over.
	s.mu.Lock()
	clear(s.captures)
	s.mu.Unlock()
	s.background.Wait()
}

func (s *Service) routes() http.Handler {
	mux := http.NewServeMux()
	route(mux, agentapi.NamespacesPath, setter(s.state.namespaces))
	route(mux, agentapi.PodsPath, setter(s.state.pods))
	route(mux, agentapi.WantedPath, setter(s.state.wanted))
	route(mux, agentapi.EventsPath, s.state.events.take)
	route(mux, agentapi.QuestionsPath, s.state.questions.take)
	route(mux, agentapi.AnswerPath, s.state.questions.answer)
	route(mux, agentapi.CopiesPath, s.listCopies)
	route(mux, agentapi.CapturePath, s.requestCapture)
	route(mux, agentapi.DeletePath, s.deleteObject)
	route(mux, agentapi.RememberPath, setter(s.state.objects))
	route(mux, agentapi.RecallPath, func(context.Context, agentapi.Empty) ([]agentapi.Object, error) { return s.state.objects.get(), nil })
	mux.Handle("GET "+agentapi.MetricsPath, promhttp.HandlerFor(prometheus.DefaultGatherer, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET "+agentapi.HealthPath, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	return mux
}

func setter[T any](s *saved[T]) func(context.Context, T) (agentapi.Empty, error) {
	return func(_ context.Context, value T) (agentapi.Empty, error) { return agentapi.Empty{}, s.set(value) }
}

func route[Request, Answer any](mux *http.ServeMux, path string, handle func(context.Context, Request) (Answer, error)) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, agentapi.MaxBodyBytes)).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer, err := handle(r.Context(), request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // It fails only if the agent has gone.
	})
}

// keepUp does what no request waits for, until ctx ends.
func (s *Service) keepUp(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.deletionAdded:
		case <-time.After(upkeepInterval):
		}
		err := fault.Contain(func() error {
			s.deleteFromRegistry(ctx)
			return errors.Join(s.state.usage.flush(), s.state.deletions.flush())
		})()
		if err != nil {
			slog.Warn("could not write the records of the cluster", "error", err)
		}
	}
}
