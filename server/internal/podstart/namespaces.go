package podstart

import (
	"fmt"
	"slices"
)

// Namespaces are those in which the operator has allowed warm starts, in the settings or with a label.
type Namespaces struct {
	Listed  []string
	Cluster interface {
		HasAgent() bool
		AllowsWarmStarts(namespace string) bool
	}
}

// Check fails for any other, and says how to allow it.
func (n Namespaces) Check(namespace string) error {
	switch {
	case slices.Contains(n.Listed, namespace), n.Cluster.AllowsWarmStarts(namespace):
		return nil
	case n.Cluster.HasAgent():
		return fmt.Errorf("warm starts are off for namespace %q; run `kubectl label namespace %s cri-shim/warm-start=enabled`", namespace, namespace)
	}
	return fmt.Errorf("warm starts are off for namespace %q; add it to warm-start-namespace in cri-shim's configuration on this node", namespace)
}
