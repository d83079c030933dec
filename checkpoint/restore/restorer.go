// Package restore is the daemon's half of a restore. It checks a checkpoint against a new pod and
// writes the plans from which package wrapper restores the processes when containerd starts them.
package restore

import (
	"golang.org/x/sync/semaphore"

	"github.com/cri-shim/cri-shim/checkpoint/transaction"
	"github.com/cri-shim/cri-shim/runtime"
)

// maxParallel bounds the calls that read checkpoints at once.
const maxParallel = 16

// Restorer prepares a node's restores.
type Restorer struct {
	containerd *runtime.Client
	journal    *transaction.Journal
	stateDir   string
	// maxBackupBytes bounds the backup that is made of a volume before the saved files are unpacked over it.
	maxBackupBytes int64
	slots          *semaphore.Weighted
}

// New returns a Restorer that records its work in journal.
func New(containerd *runtime.Client, journal *transaction.Journal, stateDir string, maxBackupBytes int64) *Restorer {
	return &Restorer{containerd: containerd, journal: journal, stateDir: stateDir, maxBackupBytes: maxBackupBytes, slots: semaphore.NewWeighted(maxParallel)}
}
