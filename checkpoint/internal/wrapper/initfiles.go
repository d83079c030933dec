package wrapper

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

func recordInitFiles(*runtime.Call, *specs.Spec, *podstate.Pod) error { return nil }
