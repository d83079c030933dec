package doctor

import (
	"cmp"
	"context"

	"github.com/cri-shim/cri-shim/internal/kubelet"
	"github.com/cri-shim/cri-shim/runtime"
)

func (e *examination) checkKubelet(context.Context) finding {
	config, err := kubelet.Running()
	if err != nil {
		return found(warn, "cannot tell where it points: %v", err)
	}
	if config == nil {
		return found(pass, "none is running")
	}
	for _, endpoint := range []string{config.RuntimeEndpoint, cmp.Or(config.ImageEndpoint, config.RuntimeEndpoint)} {
		if !runtime.SameSocket(endpoint, e.settings.Listen) {
			return found(warn, "it talks to %s, so its calls bypass cri-shim; set --container-runtime-endpoint=unix://%s and no --image-service-endpoint", endpoint, e.settings.Listen)
		}
	}
	return found(pass, "it talks to cri-shim")
}
