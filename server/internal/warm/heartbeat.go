package warm

import (
	"os"
	"time"
)

// heartbeat is an empty file whose time tells the next daemon when pods were last watched.
// If it cannot be kept up, that daemon merely captures none of those pods.
type heartbeat string

func (h heartbeat) beat() { _ = os.WriteFile(string(h), nil, 0o600) }

// last returns the zero time if there has been no beat.
func (h heartbeat) last() time.Time {
	info, err := os.Stat(string(h))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
