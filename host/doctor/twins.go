package doctor

import (
	"context"
	"strconv"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
)

// PodsOnTwins names the running pods whose OCI runtime is cri-shim. While
// containerd is away, it names their containers by ID instead.
func PodsOnTwins(ctx context.Context, containerd string) (names []string) {
	client, err := runtime.Dial(containerd)
	if err != nil {
		return runtime.ContainersOnTwins()
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	list, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return runtime.ContainersOnTwins()
	}
	for _, pod := range list.GetItems() {
		if runtime.IsTwin(pod.GetRuntimeHandler()) && pod.GetState() == cri.PodSandboxState_SANDBOX_READY {
			names = append(names, quotedName(pod))
		}
	}
	if len(names) == 0 {
		return runtime.ContainersOnTwins() // A container can outlive its sandbox.
	}
	return names
}

func quotedName(pod *cri.PodSandbox) string {
	return strconv.Quote(pod.GetMetadata().GetNamespace() + "/" + pod.GetMetadata().GetName())
}

func (e *examination) checkTwins(ctx context.Context) finding {
	pods := PodsOnTwins(ctx, e.settings.Containerd)
	if len(pods) > 0 {
		return found(pass, "keep the binary and the drop-in while these run: %s", strings.Join(pods, ", "))
	}
	return found(pass, "no pod needs the cri-shim binary")
}
