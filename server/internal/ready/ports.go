package ready

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// portsAnnotation is where kubelet puts a container's ports, as JSON.
	portsAnnotation = "io.kubernetes.container.ports"
	// maxListed bounds the names and the ports in a message.
	maxListed = 16
)

// NamedPort is the part of Kubernetes' ContainerPort that a signal needs.
type NamedPort struct {
	Name     string `json:"name"`
	Number   uint16 `json:"containerPort"`
	Protocol string `json:"protocol"`
}

// NamedPorts lists those of a pod's containers. Where a name is repeated the first counts, as for a Service.
// Containers that have exited come last, since an init container may have used the same name.
func NamedPorts(containers []*cri.Container) (ports []NamedPort) {
	rank := func(c *cri.Container) int {
		if c.GetState() == cri.ContainerState_CONTAINER_EXITED {
			return 1
		}
		return 0
	}
	containers = slices.SortedFunc(slices.Values(containers), func(a, b *cri.Container) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()))
	})
	for _, c := range containers {
		var declared []NamedPort
		if err := json.Unmarshal([]byte(c.GetAnnotations()[portsAnnotation]), &declared); err != nil {
			continue // A container without ports has no annotation.
		}
		ports = append(ports, slices.DeleteFunc(declared, func(p NamedPort) bool { return p.Name == "" || p.Number == 0 })...)
	}
	return ports
}

// resolve returns the number of the signal's port.
func (s Signal) resolve(ports []NamedPort) (uint16, error) {
	if s.portName == "" {
		return s.port, nil
	}
	var names []string
	var otherProtocol string
	for _, port := range ports {
		switch {
		case port.Name != s.portName:
			names = append(names, fmt.Sprintf("%.15s", port.Name))
		case port.Protocol == "" || port.Protocol == "TCP":
			return port.Number, nil
		default:
			otherProtocol = port.Protocol
		}
	}
	if otherProtocol != "" {
		return 0, fmt.Errorf("the port named %q is for %.8s, and a signal needs one for TCP", s.portName, otherProtocol)
	}
	if len(names) == 0 {
		return 0, fmt.Errorf("no container so far has a port named %q, or any named port; name it under the container's ports, or give its number", s.portName)
	}
	slices.Sort(names)
	return 0, fmt.Errorf("no container so far has a port named %q; the names are %s", s.portName, list(slices.Compact(names)))
}

func (s Signal) nearlyNames(port NamedPort) bool {
	const maxTypos = 2
	return levenshtein.ComputeDistance(s.portName, fmt.Sprintf("%.15s", port.Name)) <= maxTypos
}

func list(items []string) string {
	return strings.Join(items[:min(len(items), maxListed)], ", ")
}
