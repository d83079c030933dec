package identity

import (
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// classDigits is the length of each half of a class: first what the node is, and then what it adds to the pod.
const classDigits = 6

// WithClass gives an automatic checkpoint's name to one class of node, so that unlike nodes keep a checkpoint each in the registry.
// node describes the machine, and settings are those that the node adds to the pod's first container.
func WithClass(name, node string, settings []string) string {
	return name + "-" + digest(node)[:classDigits] + digest(settings...)[:classDigits]
}

// HasClass reports whether an automatic checkpoint's name is from WithClass. Other nodes look for no other.
func HasClass(name string) bool { return classOf(name) != "" }

// SuitsNode reports whether a pod on the described node could ask for the checkpoint with this name.
func SuitsNode(name, node string) bool {
	return !strings.HasPrefix(name, store.AutomaticPrefix) || strings.HasPrefix(classOf(name), digest(node)[:classDigits])
}

func classOf(name string) string {
	_, class, _ := strings.Cut(strings.TrimPrefix(name, store.AutomaticPrefix), "-")
	return class
}
