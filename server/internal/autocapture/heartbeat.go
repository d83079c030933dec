package autocapture

import (
	"os"
	"sync"
	"time"
)

// beatInterval is the least time between two writes, however many pods are watched.
const beatInterval = time.Second

// heartbeat is an empty file whose time tells the next daemon when pods were last watched.
// If it cannot be kept up, that daemon merely captures none of those pods.
type heartbeat struct {
	path string

	mu      sync.Mutex
	written time.Time
}

func (h *heartbeat) beat() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.written) < beatInterval {
		return
	}
	h.written = time.Now()
	_ = os.WriteFile(h.path, nil, 0o600)
	_ = os.Chtimes(h.path, time.Time{}, h.written) // It is compared with this process's clock, not the file system's.
}

// last returns the zero time if there has been no beat.
func (h *heartbeat) last() time.Time {
	info, err := os.Stat(h.path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
