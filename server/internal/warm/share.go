package warm

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/server/internal/cluster"
)

const (
	// lookupTimeout is what a registry that is down costs each pod.
	lookupTimeout   = 5 * time.Second
	transferTimeout = 30 * time.Minute
	// Checkpoints have a queue of their own, so that no image ever waits for one.
	maxParallelDownloads = 2
	maxDownloads         = 64
)

// sharing moves checkpoints between the store and the registry.
type sharing struct {
	remote  transfer.Remote
	store   *store.Store
	cluster *cluster.State

	// lifetime bounds the downloads, which outlive the starts that began them.
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	slots *semaphore.Weighted
	mu    sync.Mutex
	// downloads has those that run or wait.
	downloads map[store.Ref]*download
	// pushing lets one push run at a time.
	pushing sync.Mutex
}

type download struct {
	done chan struct{}
	err  error
}

func newSharing(remote transfer.Remote, checkpoints *store.Store, cluster *cluster.State) *sharing {
	s := &sharing{
		remote:    remote,
		store:     checkpoints,
		cluster:   cluster,
		slots:     semaphore.NewWeighted(maxParallelDownloads),
		downloads: map[store.Ref]*download{},
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *sharing) isOn() bool { return s.remote.Repository != "" }

func (s *sharing) close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}

// fetch waits only for a while. The download goes on, for the pods to come.
func (s *sharing) fetch(ctx context.Context, ref store.Ref, retired []string) error {
	ctx, cancel := context.WithTimeout(ctx, thirdOfRemainingTime(ctx))
	defer cancel()
	artifact, err := s.lookUp(ctx, ref)
	if err != nil {
		return err
	}
	if slices.Contains(retired, artifact.ID) {
		return fmt.Errorf("the registry's checkpoint %s has been retired", ref)
	}
	if s.cluster.IsDeleted(ref, artifact.ID) {
		return fmt.Errorf("checkpoint %s has been deleted", ref)
	}
	d, err := s.join(ref, artifact)
	if err != nil {
		return err
	}
	select {
	case <-d.done:
		return d.err
	case <-ctx.Done():
		return fmt.Errorf("checkpoint %s is still being fetched", ref)
	}
}

func (s *sharing) lookUp(ctx context.Context, ref store.Ref) (*transfer.Artifact, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	artifact, err := s.remote.Find(ctx, ref)
	if err != nil && fault.Code(err) != codes.NotFound {
		checkpointEvents.WithLabelValues("fetch_failed").Inc()
	}
	return artifact, err
}

// join returns the download of a checkpoint, which it begins if there is none.
func (s *sharing) join(ref store.Ref, artifact *transfer.Artifact) (*download, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.downloads[ref]; d != nil {
		return d, nil
	}
	if err := s.lifetime.Err(); err != nil {
		return nil, err
	}
	if len(s.downloads) >= maxDownloads {
		return nil, fmt.Errorf("checkpoint %s was not fetched, because %d others are waiting to be", ref, maxDownloads)
	}
	d := &download{done: make(chan struct{})}
	s.downloads[ref] = d
	s.running.Go(func() {
		d.err = fault.Contain(func() error { return s.download(ref, artifact) })()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.downloads, ref)
		close(d.done)
	})
	return d, nil
}

func (s *sharing) download(ref store.Ref, artifact *transfer.Artifact) error {
	ctx, cancel := context.WithTimeout(s.lifetime, transferTimeout)
	defer cancel()
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.slots.Release(1)
	defer procs.UseAllCores()()

	_, err := artifact.Pull(ctx, s.store, new(transfer.Progress))
	switch {
	case fault.Code(err) == codes.AlreadyExists:
		return nil
	case err != nil:
		checkpointEvents.WithLabelValues("fetch_failed").Inc()
		slog.Warn("could not fetch a checkpoint", "checkpoint", ref.String(), "error", err)
		return err
	}
	s.cluster.NoteInRegistry(ref, artifact.ID)
	checkpointEvents.WithLabelValues("fetched").Inc()
	slog.Info("fetched a checkpoint", "checkpoint", ref.String())
	return nil
}

// Push shares a new checkpoint with the other nodes, if there is a registry.
func (s *Starter) Push(ctx context.Context, ref store.Ref) {
	if s.sharing.isOn() {
		s.sharing.push(ctx, ref)
	}
}

func (s *sharing) push(ctx context.Context, ref store.Ref) {
	s.pushing.Lock()
	defer s.pushing.Unlock()
	defer procs.UseAllCores()()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()

	lease, err := s.store.Use(ref)
	if err == nil {
		defer lease.Close()
		_, err = s.remote.Push(ctx, lease, new(transfer.Progress))
	}
	if err != nil {
		checkpointEvents.WithLabelValues("push_failed").Inc()
		slog.Warn("could not push a checkpoint", "checkpoint", ref.String(), "error", err)
		return
	}
	s.cluster.NoteInRegistry(ref, lease.ID)
	checkpointEvents.WithLabelValues("pushed").Inc()
	slog.Info("pushed a checkpoint", "checkpoint", ref.String())
}
