package inputs

import (
	"fmt"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/finding"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/identity"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

// isTelemetry is true of the variables that OpenTelemetry's SDKs read once as they start, and of those from which its operator builds them.
func isTelemetry(variable string) bool { return strings.HasPrefix(variable, "OTEL_") }

// canRenewTelemetry is true of a container that has a hook in which it could set its SDK up anew. One that the operator has injected is beyond its reach.
func canRenewTelemetry(pod *runtime.Pod, container *cri.ContainerConfig) bool {
	isInjected := slices.ContainsFunc(container.GetEnvs(), func(v *cri.KeyValue) bool { return strings.HasPrefix(v.GetKey(), "OTEL_RESOURCE_ATTRIBUTES_") })
	hooks, _ := podspec.ParseHooks(pod.Config) // A pod with a faulty one has none.
	return !isInjected && slices.ContainsFunc(hooks.At(podspec.AfterRestore), func(h podspec.Hook) bool { return h.Covers(container.GetMetadata().GetName()) })
}

// telemetryFindings returns one that cannot be declared if a container reports under its pod's own name or address.
// An SDK never reads those again, so declaring them could not be true. perPod names the variables that differ from pod to pod.
func telemetryFindings(pod *runtime.Pod, container *cri.ContainerConfig, perPod []string) finding.List {
	name := container.GetMetadata().GetName()
	own := ownValues(pod, identity.HasGeneratedName(pod.Config))
	var variables []string
	for _, variable := range container.GetEnvs() {
		if key := variable.GetKey(); isTelemetry(key) && (slices.Contains(perPod, key) || own.AreIn(string(variable.GetValue()))) {
			variables = append(variables, key)
		}
	}
	if len(variables) == 0 || canRenewTelemetry(pod, container) {
		return nil
	}
	return finding.List{{Kind: finding.Obstacle, Container: name, Cause: fmt.Sprintf(
		"OpenTelemetry's variable %.60q differs from pod to pod, and an SDK reads it only once, so every clone would report as its source; "+
			"remove it, or set the SDK up without its operator, and leave the pod's attributes to the collector's k8sattributes processor", variables[len(variables)-1])}}
}
