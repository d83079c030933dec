// Package pulls bounds the image pulls that run at once, admits them fairly, and
// lets identical ones share one pull. It keeps no result beyond the pull itself.
package pulls

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxCallersPerPull bounds the callers that wait for one pull.
const maxCallersPerPull = 4096

// Limits configure a Scheduler. Zero means no limit, except for Queued.
type Limits struct {
	// Parallel bounds the pulls that run.
	Parallel int
	// PerRegistry bounds those from one registry.
	PerRegistry int
	// Queued bounds the pulls that wait.
	Queued int
	// Timeout bounds a pull from the time that it is admitted.
	Timeout time.Duration
	// UrgentNamespaces go first.
	UrgentNamespaces []string
}

// Request describes a pull.
type Request struct {
	// Key is equal for pulls that may share their result.
	Key       [32]byte
	Image     string
	Registry  string
	Namespace string
}

// Scheduler runs pulls whose result is an R.
type Scheduler[R any] struct {
	limits Limits

	mu       sync.Mutex
	queue    *queue
	underWay map[[32]byte]*sharedPull[R]
}

// sharedPull is one pull and the callers that wait for it.
type sharedPull[R any] struct {
	request Request
	ticket  *ticket
	callers int
	cancel  context.CancelFunc

	done   chan struct{}
	result R
	err    error
}

// New returns an idle scheduler.
func New[R any](limits Limits) *Scheduler[R] {
	return &Scheduler[R]{limits: limits, queue: newQueue(limits.Parallel, limits.PerRegistry), underWay: map[[32]byte]*sharedPull[R]{}}
}

// Load returns how many pulls run and how many wait.
func (s *Scheduler[R]) Load() (running, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.running, len(s.queue.waiting)
}

// Do returns the result of pull, or of an identical one that is under way. It
// returns as soon as ctx ends; the pull is cancelled when its last caller has left.
func (s *Scheduler[R]) Do(ctx context.Context, req Request, pull func(context.Context) (R, error)) (R, error) {
	var none R
	shared, err := s.join(ctx, req, pull)
	if err != nil {
		return none, err
	}
	select {
	case <-shared.done:
		return shared.result, shared.err
	case <-ctx.Done():
		s.leave(shared)
		return none, ctx.Err()
	}
}

func (s *Scheduler[R]) join(ctx context.Context, req Request, pull func(context.Context) (R, error)) (*sharedPull[R], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	urgent := slices.Contains(s.limits.UrgentNamespaces, req.Namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if shared, ok := s.underWay[req.Key]; ok {
		if shared.callers == maxCallersPerPull {
			return nil, fault.New(codes.ResourceExhausted, "%d callers are already waiting for image %q; try again", maxCallersPerPull, req.Image)
		}
		shared.callers++
		shared.ticket.urgent = shared.ticket.urgent || urgent
		return shared, nil
	}
	maxWaiting := s.limits.Queued
	if urgent {
		maxWaiting *= 2 // A namespace that fills the queue must not lock the urgent ones out.
	}
	ticket := s.queue.add(lane{registry: req.Registry, namespace: req.Namespace}, urgent)
	waiting := len(s.queue.waiting)
	if !ticket.running && waiting > maxWaiting {
		s.queue.remove(ticket)
		return nil, fault.New(codes.ResourceExhausted, "%d image pulls are already waiting; try again, or raise --max-queued-pulls", waiting-1)
	}
	// The pull belongs to no one caller, so it has no caller's deadline.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	shared := &sharedPull[R]{request: req, ticket: ticket, callers: 1, cancel: cancel, done: make(chan struct{})}
	s.underWay[req.Key] = shared
	go s.runWhenAdmitted(ctx, shared, pull)
	return shared, nil
}

func (s *Scheduler[R]) leave(shared *sharedPull[R]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared.callers--
	if shared.callers == 0 {
		shared.cancel()
		s.forget(shared)
	}
}

// forget keeps later callers from joining a pull.
func (s *Scheduler[R]) forget(shared *sharedPull[R]) {
	if s.underWay[shared.request.Key] == shared {
		delete(s.underWay, shared.request.Key)
	}
}

func (s *Scheduler[R]) runWhenAdmitted(ctx context.Context, shared *sharedPull[R], pull func(context.Context) (R, error)) {
	defer shared.cancel()
	shared.err = s.awaitAdmission(ctx, shared)
	if shared.err == nil {
		shared.err = fault.Contain(func() error { return s.runWithTimeout(ctx, shared, pull) })()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(shared)
	s.queue.remove(shared.ticket)
	close(shared.done)
}

func (s *Scheduler[R]) awaitAdmission(ctx context.Context, shared *sharedPull[R]) error {
	select {
	case <-shared.ticket.admitted:
		return ctx.Err()
	default:
	}
	running, waiting := s.Load()
	slog.Info("image pull is waiting for a slot", "image", shared.request.Image, "namespace", shared.request.Namespace, "running", running, "waiting", waiting)
	select {
	case <-shared.ticket.admitted:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (s *Scheduler[R]) runWithTimeout(ctx context.Context, shared *sharedPull[R], pull func(context.Context) (R, error)) (err error) {
	if s.limits.Timeout == 0 {
		shared.result, err = pull(ctx)
		return err
	}
	deadline := time.Now().Add(s.limits.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	shared.result, err = pull(ctx)
	if err != nil && !time.Now().Before(deadline) {
		return fault.New(codes.DeadlineExceeded, "the pull of image %q took more than %s; check the registry, or raise --pull-timeout", shared.request.Image, s.limits.Timeout)
	}
	return err
}
