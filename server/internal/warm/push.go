package warm

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

const (
	// A push that fails is tried again after firstPushDelay, doubling up to maxPushDelay, for as long as pushRetryTime.
	firstPushDelay = 5 * time.Second
	maxPushDelay   = 10 * time.Minute
	pushRetryTime  = 24 * time.Hour
	// workingSetDelay is a little more than a clone takes to learn one.
	workingSetDelay = 12 * time.Second
)

// duePush outlasts the daemon. There is one for a stored checkpoint at most.
type duePush struct {
	store.Ref
	ID    string    `json:"id"`
	Since time.Time `json:"since"`
}

var duePushFile = statefile.Format[duePush]{Version: 1}

func (s *sharing) pushesDir() string { return filepath.Join(s.stateDir, "pushes") }

// Push shares a new checkpoint with the other nodes in the background, if there is a registry.
func (s *Starter) Push(ref store.Ref) {
	entry, err := s.checkpoints.Store().Get(ref)
	if err != nil || !s.sharing.isOn() {
		return
	}
	due := duePush{Ref: ref, ID: entry.ID, Since: time.Now()}
	path := filepath.Join(s.sharing.pushesDir(), digest(entry.ID)+".json")
	// Without the record, only this daemon tries.
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	_ = duePushFile.Write(path, due)
	s.inBackground(func(ctx context.Context) { s.sharing.pushWithRetries(ctx, due, path) })
}

// resumePushes goes on with those that an earlier daemon has not finished.
func (s *Starter) resumePushes() {
	records, _ := os.ReadDir(s.sharing.pushesDir()) // There is none before the first push.
	for _, record := range records {
		path := filepath.Join(s.sharing.pushesDir(), record.Name())
		due, err := duePushFile.Read(path)
		if err != nil || !s.sharing.isOn() {
			_ = os.Remove(path)
			continue
		}
		s.inBackground(func(ctx context.Context) { s.sharing.pushWithRetries(ctx, due, path) })
	}
}

func (s *sharing) pushWithRetries(ctx context.Context, due duePush, record string) {
	for delay := firstPushDelay; ; delay = min(2*delay, maxPushDelay) {
		err := s.withLease(ctx, due.Ref, due.ID, s.push)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			break
		}
		checkpointEvents.WithLabelValues("push_failed").Inc()
		wait := max(delay, transfer.RetryAfter(err))
		// A node that only fetches has no signing key.
		if fault.Code(err) == codes.FailedPrecondition || time.Since(due.Since)+wait > pushRetryTime {
			slog.Warn("could not push a checkpoint", "checkpoint", due.String(), "error", err)
			break
		}
		slog.Warn("could not push a checkpoint; retrying", "checkpoint", due.String(), "in", wait.String(), "error", err)
		sleep(ctx, wait)
	}
	_ = duePushFile.Remove(record) // If it stays, the next daemon pushes again.
}

// withLease runs one upload at a time. It does nothing for a checkpoint that has left the store.
func (s *sharing) withLease(ctx context.Context, ref store.Ref, id string, upload func(context.Context, *store.Lease) error) error {
	s.pushing.Lock()
	defer s.pushing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	lease, err := s.store.Use(ref)
	if fault.Code(err) == codes.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	defer lease.Close()
	if lease.ID != id {
		return nil
	}
	return upload(ctx, lease)
}

func (s *sharing) push(ctx context.Context, lease *store.Lease) error {
	if strings.HasPrefix(lease.Name, store.AutomaticPrefix) && !s.isWorthPushing(ctx, lease.Ref) {
		return nil
	}
	_, err := s.remote.Push(ctx, lease, new(transfer.Progress))
	if fault.Code(err) == codes.AlreadyExists {
		return nil
	}
	if err != nil {
		return err
	}
	s.cluster.NoteInRegistry(lease.Ref, lease.ID)
	checkpointEvents.WithLabelValues("pushed").Inc()
	slog.Info("pushed a checkpoint", "checkpoint", lease.String())
	return nil
}

// isWorthPushing is false for an automatic checkpoint if another node's will do, as after a rollout that began on many at once.
func (s *sharing) isWorthPushing(ctx context.Context, ref store.Ref) bool {
	if classOf(ref.Name) == "" {
		return false // No node would look for it.
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	artifact, err := s.remote.Find(ctx, ref)
	if err != nil || s.checkStillWanted(ref, artifact.ID, s.allRetired()) != nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.failedIDs, artifact.ID)
}

// shareWorkingSet follows a lazy restore, which may be learning one. If this fails, the next such restore tries again.
func (s *Starter) shareWorkingSet(ref store.Ref, id string) {
	if !s.sharing.isOn() || !s.config.StartWhileDownloading {
		return
	}
	if _, isDue := s.sharing.dueWorkingSets.LoadOrStore(id, true); isDue {
		return
	}
	s.inBackground(func(ctx context.Context) {
		defer s.sharing.dueWorkingSets.Delete(id)
		sleep(ctx, workingSetDelay)
		sleepWhile(ctx, time.Second, func() bool { return s.checkpoints.Store().IsArriving(ref) })
		err := s.sharing.withLease(ctx, ref, id, s.sharing.remote.PushWorkingSet)
		if code := fault.Code(err); err != nil && ctx.Err() == nil && code != codes.FailedPrecondition && code != codes.NotFound {
			slog.Warn("could not push a checkpoint's working set", "checkpoint", ref.String(), "error", err)
		}
	})
}
