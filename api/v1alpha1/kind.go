package v1alpha1

import "strings"

// KindLabel is on an object that an agent has made for a checkpoint in its store. It has the kind that the checkpoint stores.
const KindLabel = "cri-shim.github.io/kind"

// The kinds that the agent and the controller treat unlike a named checkpoint.
const (
	KindAutomatic  = "automatic"
	KindSavedState = "saved-state"
)

// IsAutomatic reports whether the checkpoint was taken because of a pod's annotation.
// An object of an earlier release has no KindLabel, and there the name was the kind.
func (c *Checkpoint) IsAutomatic() bool {
	if kind, isStored := c.Labels[KindLabel]; isStored {
		return kind == KindAutomatic
	}
	return strings.HasPrefix(c.Name, "warm-")
}
