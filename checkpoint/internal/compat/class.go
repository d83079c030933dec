package compat

import (
	"fmt"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// fromThePod are the kinds of setting to which the node adds nothing.
var fromThePod = []string{"image", "command", "working directory", "user", "terminal", "stdin", "root file system", "mount", "environment variable"}

// Hardware is equal for nodes whose CPUs and CRIUs can stand in for each other, both ways.
func Hardware(node format.Node) string {
	return fmt.Sprint(node.Architecture, node.PageBytes, node.XSAVEBytes, slices.Sorted(slices.Values(node.CPUFeatures)), node.CRIUVersion/100)
}

// NodeSettings describes those of a container's settings that must match, and that its node's containerd or plugins may have a part in.
func NodeSettings(c Container) (described []string) {
	for _, s := range append(settings(c), limitSetting(limitsByType(c.Spec.Process.Rlimits))) {
		if !slices.Contains(fromThePod, s.kind) {
			described = append(described, fmt.Sprintf("%s: %q", s.kind, s.values)) // A map is printed in order.
		}
	}
	return described
}
