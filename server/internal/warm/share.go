package warm

import (
	"context"
	"errors"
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

var errStillFetching = errors.New("is still being fetched")

// sharing moves checkpoints between the store and the registry.
type sharing struct {
	remote   transfer.Remote
	store    *store.Store
	cluster  *cluster.State
	stateDir string
	// allRetired returns the IDs of the checkpoints that any template has retired.
	allRetired func() []string
	// usesDownloader says that each download runs in a process of its own, and is offered to lazy pods.
	usesDownloader bool

	// lifetime bounds the downloads, which outlive the starts that began them.
	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	slots *semaphore.Weighted
	mu    sync.Mutex
	// downloads has those that run or wait.
	downloads map[store.Ref]*download
	ahead     aheadDownload
	// failedIDs are of the last maxDownloads that failed. Such a checkpoint may be broken in the registry.
	failedIDs []string
	// dueWorkingSets has the IDs of the checkpoints whose working set is about to be pushed.
	dueWorkingSets sync.Map
	// pushing lets one push run at a time.
	pushing sync.Mutex
}

type download struct {
	// offered is closed once a lazy pod can begin, if ever.
	offered chan struct{}
	done    chan struct{}
	err     error
}

func newSharing(config Config, checkpoints *store.Store, cluster *cluster.State, history *history, stateDir string) *sharing {
	s := &sharing{
		remote:         config.Remote,
		stateDir:       stateDir,
		allRetired:     history.allRetired,
		usesDownloader: config.StartWhileDownloading,
		store:          checkpoints,
		cluster:        cluster,
		slots:          semaphore.NewWeighted(maxParallelDownloads),
		downloads:      map[store.Ref]*download{},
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

// use takes a lease on a checkpoint that the node has. For a lazy pod it may be one that is still being downloaded.
func (s *sharing) use(ref store.Ref, isLazy bool) (*store.Lease, error) {
	if isLazy && s.usesDownloader {
		return s.store.UseArriving(ref)
	}
	return s.store.Use(ref)
}

// fetch waits only for a while. The download goes on, for the pods to come.
func (s *sharing) fetch(ctx context.Context, ref store.Ref, retired []string, isLazy bool) error {
	ctx, cancel := context.WithTimeout(ctx, thirdOfRemainingTime(ctx))
	defer cancel()
	artifact, err := s.lookUp(ctx, ref, retired)
	if err != nil {
		return err
	}
	d, err := s.join(ref, artifact)
	if err != nil {
		return err
	}
	var offered chan struct{}
	if isLazy {
		offered = d.offered
	}
	select {
	case <-offered:
		return nil
	case <-d.done:
		return d.err
	case <-ctx.Done():
		return fmt.Errorf("checkpoint %s %w", ref, errStillFetching)
	}
}

// lookUp returns only what is worth downloading.
func (s *sharing) lookUp(ctx context.Context, ref store.Ref, retired []string) (*transfer.Artifact, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	artifact, err := s.remote.Find(ctx, ref)
	if err != nil {
		if fault.Code(err) != codes.NotFound {
			checkpointEvents.WithLabelValues("fetch_failed").Inc()
		}
		return nil, err
	}
	if err := s.checkStillWanted(ref, artifact.ID, retired); err != nil {
		return nil, err
	}
	if err := artifact.CheckNode(ctx); err != nil {
		return nil, err
	}
	return artifact, nil
}

func (s *sharing) checkStillWanted(ref store.Ref, id string, retired []string) error {
	if slices.Contains(retired, id) {
		return fmt.Errorf("the registry's checkpoint %s has been retired", ref)
	}
	if s.cluster.IsDeleted(ref, id) {
		return fmt.Errorf("checkpoint %s has been deleted", ref)
	}
	return nil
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
	if s.ahead.ref == ref {
		s.ahead.cancel(errWantedByAPod) // That one would wait for images.
	}
	d := &download{offered: make(chan struct{}), done: make(chan struct{})}
	s.downloads[ref] = d
	s.running.Go(func() {
		d.err = fault.Contain(func() error { return s.download(ref, artifact, func() { close(d.offered) }) })()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.downloads, ref)
		close(d.done)
	})
	return d, nil
}

func (s *sharing) download(ref store.Ref, artifact *transfer.Artifact, offered func()) (err error) {
	ctx, cancel := context.WithTimeout(s.lifetime, transferTimeout)
	defer cancel()
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.slots.Release(1)
	switch {
	case s.store.Has(ref):
		return nil
	case s.usesDownloader:
		err = s.runDownloader(ctx, ref, artifact.ID, offered)
	default:
		_, err = artifact.Pull(ctx, s.store, transfer.PullOptions{Eviction: store.EvictsAutomatic})
	}
	return s.noteFetch(ref, artifact.ID, err)
}

// noteFetch returns the error, unless the store has the checkpoint anyway.
func (s *sharing) noteFetch(ref store.Ref, id string, err error) error {
	switch {
	case err != nil && s.store.Has(ref):
		return nil
	case err != nil:
		s.mu.Lock()
		s.failedIDs = append(s.failedIDs[max(0, len(s.failedIDs)-maxDownloads+1):], id)
		s.mu.Unlock()
		checkpointEvents.WithLabelValues("fetch_failed").Inc()
		slog.Warn("could not fetch a checkpoint", "checkpoint", ref.String(), "error", err)
		return err
	}
	// It may have been retired by a clone that began before the download had ended.
	if slices.Contains(s.allRetired(), id) {
		return s.store.Retire(ref, id)
	}
	s.cluster.NoteInRegistry(ref, id)
	checkpointEvents.WithLabelValues("fetched").Inc()
	slog.Info("fetched a checkpoint", "checkpoint", ref.String())
	return nil
}
