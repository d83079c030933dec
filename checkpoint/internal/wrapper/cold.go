package wrapper

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/restrict"
	"github.com/cri-shim/cri-shim/checkpoint/internal/transaction"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// createCold leaves a create to runc, and returns only on failure. A pod that asks
// for warm starts may be captured, and so is kept from what CRIU could not save.
func createCold(call *runtime.Call, spec *specs.Spec) error {
	sandboxID := spec.Annotations[sandboxIDAnnotation]
	if sandboxID == call.ID {
		return call.Forward()
	}
	pod := transaction.PeekSandbox(call.StateDir, sandboxID)
	if pod == nil || pod.Origin != podstate.WarmStart {
		return call.Forward()
	}
	if err := recordInitFiles(call, spec, pod); err != nil {
		return err
	}
	return restrict.For(spec, pod.HasMultipathSysctl).Exec(call.Forward)
}
