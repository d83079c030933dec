package initfiles

import (
	"fmt"
	"strings"
)

// maxNamedFiles keeps a message readable.
const maxNamedFiles = 3

// Obstacle is why a clone cannot keep files of its own, even in a volume that may differ.
type Obstacle string

const (
	changedByApplication Obstacle = "the saved application had changed that, so the two cannot be merged"
	hardLinked           Obstacle = "the saved volume has hard links to that, so the two cannot be merged"
	// WrittenLate is for an init container that runs after a restored sidecar.
	WrittenLate Obstacle = "it was written over the saved files, which a restored sidecar had brought; start that init container before the sidecar"
)

// MismatchError says that a pod's init containers wrote other files than the source's.
type MismatchError struct {
	Volume string
	// Files are in order, and never empty.
	Files []string
	// Obstacle is empty if declaring that the volume may differ would let the pod start warm.
	Obstacle Obstacle
}

func (e *MismatchError) Error() string {
	var names []string
	for _, name := range e.Files[:min(len(e.Files), maxNamedFiles)] {
		names = append(names, fmt.Sprintf("%.200q", name))
	}
	files := strings.Join(names, ", ")
	if len(e.Files) > len(names) {
		files += fmt.Sprintf(" and %d more", len(e.Files)-len(names))
	}
	message := fmt.Sprintf("in volume %.100q, what init containers wrote differs from the source's in %s", e.Volume, files)
	if e.Obstacle != "" {
		message += "; " + string(e.Obstacle)
	}
	return message
}
