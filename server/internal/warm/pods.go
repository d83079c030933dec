package warm

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// absenceLimit is how long a pod may have no sandbox before it is forgotten. kubelet would have made a new one by then.
const absenceLimit = 15 * time.Minute

// The records need no sync: after a reboot, all that matters is that the pod is not new.
var recordFile = statefile.Format[record]{Version: 1}

// record is what is known of one pod UID.
type record struct {
	Boot    string `json:"boot"`
	Sandbox string `json:"sandbox"`
	// Starts counts those of each container. Only the first may be a restore.
	Starts map[string]int `json:"starts"`
	// Cold is why no more of its containers are restored.
	Cold     string `json:"cold"`
	Outcome  string `json:"outcome"`
	Restored bool   `json:"restored"`

	// Ref is the checkpoint to restore or capture. The next three are set once it has been found.
	Ref       store.Ref            `json:"ref"`
	ID        string               `json:"id"`
	Saved     []string             `json:"saved"`
	SavedKeys map[string]store.Key `json:"savedKeys"`

	// These make up the pod's own key, if it is automatic.
	Dir     string               `json:"dir"`
	Mounted string               `json:"mounted"`
	Keys    map[string]store.Key `json:"keys"`
}

// pod is a record and what goes on for it in this process.
type pod struct {
	path string

	mu sync.Mutex
	record
	lease   *store.Lease
	watched bool
	// pids are the first processes of the containers of a pod that is watched, by name.
	pids      map[string]int
	lastStart time.Time
	// clones are the IDs of the restored containers.
	clones []string
	// captured is the checkpoint that was made of this pod.
	captured store.Entry

	// These are under the Starter's lock, so that finding a pod never waits for a start.
	sandbox string
	seen    time.Time
}

func (p *pod) save() error { return recordFile.Write(p.path, p.record) }

func (p *pod) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *pod) release() {
	if p.lease != nil {
		p.lease.Close()
		p.lease = nil
	}
}

func (s *Starter) recordPath(uid string) string { return filepath.Join(s.dir, digest(uid)+".json") }

func (s *Starter) load() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if p := (&pod{path: filepath.Join(s.dir, entry.Name()), seen: time.Now()}); strings.HasSuffix(p.path, ".json") {
			// One that cannot be read counts as from another boot.
			if p.record, _ = recordFile.Read(p.path); p.Boot == statefile.BootID() {
				p.sandbox = p.Sandbox
			}
			s.pods[p.path] = p
		}
	}
}

// admit returns the pod for a new sandbox, or nil if its UID has had its one chance.
func (s *Starter) admit(metadata *cri.PodSandboxMetadata) (admitted *pod) {
	path := s.recordPath(metadata.GetUid())
	s.mu.Lock()
	p := s.pods[path]
	if p == nil && metadata.GetAttempt() == 0 {
		p = &pod{path: path, seen: time.Now(), record: record{Boot: statefile.BootID()}}
		s.pods[path] = p
	}
	s.mu.Unlock()
	if p != nil {
		p.locked(func() {
			if p.Boot == statefile.BootID() && len(p.Starts) == 0 {
				p.release()
				p.record, admitted = record{Boot: p.Boot, Starts: map[string]int{}, Keys: map[string]store.Key{}}, p
			}
		})
	}
	return admitted
}

func (s *Starter) bySandbox(id string) *pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pods {
		if p.sandbox == id {
			return p
		}
	}
	return nil
}

func (s *Starter) isIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pods) == 0
}

// Sweep forgets the pods that have been gone for a while.
func (s *Starter) Sweep(ctx context.Context) {
	if s.isIdle() {
		return
	}
	list, err := s.Containerd.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sandbox := range list.GetItems() {
		if p := s.pods[s.recordPath(sandbox.GetMetadata().GetUid())]; p != nil {
			p.seen = time.Now()
		}
	}
	for path, p := range s.pods {
		if time.Since(p.seen) > absenceLimit {
			if err := recordFile.Remove(path); err != nil {
				slog.Warn("could not forget a pod's warm start", "error", err)
			}
			delete(s.pods, path)
		}
	}
}

// Stopped ends the lease of a pod that was stopped before all its containers were restored.
func (s *Starter) Stopped(sandboxID string) {
	if p := s.bySandbox(sandboxID); p != nil && p.mu.TryLock() {
		defer p.mu.Unlock()
		p.release()
	}
}
