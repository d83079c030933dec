package store

import (
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// Kind says why a checkpoint was taken, and so what its loss would cost. The manifest stores it.
type Kind string

const (
	// Automatic is a cache, which a later pod can make again. It is evicted first.
	Automatic Kind = "automatic"
	// Named is one that a person asked for.
	Named Kind = "named"
	// SavedState is that of a pod that moves. Only its successor can restore it. It is evicted like a named one.
	SavedState Kind = format.SavedStateKind
)

// AutomaticPrefix starts the name of each automatic checkpoint, and is reserved for them.
const AutomaticPrefix = "warm-"

// KindOfName returns the kind of a checkpoint of which only the name is known.
func KindOfName(name string) Kind {
	if strings.HasPrefix(name, AutomaticPrefix) {
		return Automatic
	}
	return Named
}

// kindOf returns the kind in a manifest. It derives one if that is missing, as in those of earlier releases,
// or unknown, or at odds with the record of a move, which is what a restore goes by.
func kindOf(name string, manifest *format.Manifest) Kind {
	switch stored := Kind(manifest.Kind); {
	case manifest.Move != nil:
		return SavedState
	case stored == Automatic, stored == Named:
		return stored
	}
	return KindOfName(name)
}
