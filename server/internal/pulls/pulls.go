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

// maxSharers bounds the callers that wait for one pull.
const maxSharers = 4096

// Limits configure a Scheduler. Zero means no limit, except for Queued.
type Limits struct {
	// Parallel bounds the pulls that run, and PerRegistry those from one registry.
	Parallel, PerRegistry int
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
	Key                        [32]byte
	Image, Registry, Namespace string
}

// Scheduler runs pulls whose result is an R.
type Scheduler[R any] struct {
	limits Limits

	mu      sync.Mutex
	queue   *queue
	flights map[[32]byte]*flight[R]
}

// flight is one pull and the callers that wait for it.
type flight[R any] struct {
	Request
	ticket  *ticket
	callers int
	cancel  context.CancelFunc

	done   chan struct{}
	result R
	err    error
}

// New returns an idle scheduler.
func New[R any](limits Limits) *Scheduler[R] {
	return &Scheduler[R]{limits: limits, queue: newQueue(limits.Parallel, limits.PerRegistry), flights: map[[32]byte]*flight[R]{}}
}

// Load returns how many pulls run and how many wait.
func (s *Scheduler[R]) Load() (running, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.running, len(s.queue.waiting)
}

// Do returns the result of pull, or of an identical one that is under way. It
// returns as soon as ctx ends; the pull is cancelled when its last caller has left.
func (s *Scheduler[R]) Do(ctx context.Context, req Request, pull func(context.Context) (R, error)) (none R, _ error) {
	f, err := s.join(ctx, req, pull)
	if err != nil {
		return none, err
	}
	select {
	case <-f.done:
		return f.result, f.err
	case <-ctx.Done():
		s.leave(f)
		return none, ctx.Err()
	}
}

func (s *Scheduler[R]) join(ctx context.Context, req Request, pull func(context.Context) (R, error)) (*flight[R], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	urgent := slices.Contains(s.limits.UrgentNamespaces, req.Namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if f, ok := s.flights[req.Key]; ok {
		if f.callers == maxSharers {
			return nil, fault.New(codes.ResourceExhausted, "%d callers are already waiting for image %q; try again", maxSharers, req.Image)
		}
		f.callers++
		f.ticket.urgent = f.ticket.urgent || urgent
		return f, nil
	}
	f := &flight[R]{Request: req, ticket: s.queue.add(lane{req.Registry, req.Namespace}, urgent), callers: 1, done: make(chan struct{})}
	// A namespace that fills the queue must not lock the urgent ones out, so they have as much room again.
	if waiting := len(s.queue.waiting); !f.ticket.running && (waiting > s.limits.Queued && !urgent || waiting > 2*s.limits.Queued) {
		s.queue.remove(f.ticket)
		return nil, fault.New(codes.ResourceExhausted, "%d image pulls are already waiting; try again, or raise --max-queued-pulls", waiting-1)
	}
	// The pull belongs to no one caller, so it has no caller's deadline.
	ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.flights[req.Key] = f
	go s.fly(ctx, f, pull)
	return f, nil
}

func (s *Scheduler[R]) leave(f *flight[R]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.callers--; f.callers == 0 {
		f.cancel()
		s.forget(f)
	}
}

// forget keeps later callers from joining f.
func (s *Scheduler[R]) forget(f *flight[R]) {
	if s.flights[f.Key] == f {
		delete(s.flights, f.Key)
	}
}

func (s *Scheduler[R]) fly(ctx context.Context, f *flight[R], pull func(context.Context) (R, error)) {
	defer f.cancel()
	if f.err = s.await(ctx, f); f.err == nil {
		f.err = fault.Contain(func() error { return s.run(ctx, f, pull) })()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(f)
	s.queue.remove(f.ticket)
	close(f.done)
}

func (s *Scheduler[R]) await(ctx context.Context, f *flight[R]) error {
	select {
	case <-f.ticket.admitted:
		return ctx.Err()
	default:
	}
	running, waiting := s.Load()
	slog.Info("image pull is waiting for a slot", "image", f.Image, "namespace", f.Namespace, "running", running, "waiting", waiting)
	select {
	case <-f.ticket.admitted:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (s *Scheduler[R]) run(ctx context.Context, f *flight[R], pull func(context.Context) (R, error)) (err error) {
	if s.limits.Timeout == 0 {
		f.result, err = pull(ctx)
		return err
	}
	deadline := time.Now().Add(s.limits.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if f.result, err = pull(ctx); err != nil && !time.Now().Before(deadline) {
		return fault.New(codes.DeadlineExceeded, "the pull of image %q took more than %s; check the registry, or raise --pull-timeout", f.Image, s.limits.Timeout)
	}
	return err
}
