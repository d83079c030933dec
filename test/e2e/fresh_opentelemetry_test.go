//go:build e2e && opentelemetry

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// OpenTelemetry makes its IDs with Python's random and with Math.random.
func TestFreshTraceIDs(t *testing.T) {
	const pythonProgram = "/testdata/python/trace_ids.py"
	programs := map[string]interpreter{
		"Python, as the operator injects it": {
			image:       "python",
			command:     []string{"python3", pythonProgram},
			environment: []string{"PYTHONPATH", "/agent/opentelemetry/instrumentation/auto_instrumentation:/agent"},
		},
		"Python, under opentelemetry-instrument": {
			image:       "python",
			command:     []string{"python3", "/agent/opentelemetry-instrument", "python3", pythonProgram},
			environment: []string{"PYTHONPATH", "/agent"},
		},
		"Node": {
			image:       "node",
			command:     []string{"node", "/testdata/node/trace-ids.mjs"},
			environment: []string{"NODE_OPTIONS", "--require /agent/node_modules/@opentelemetry/auto-instrumentations-node/build/src/register.js"},
		},
	}
	// By default an agent looks for a cloud's metadata service and for a collector.
	offline := []string{"OTEL_NODE_RESOURCE_DETECTORS", "none", "OTEL_TRACES_EXPORTER", "console", "OTEL_METRICS_EXPORTER", "none", "OTEL_LOGS_EXPORTER", "none"}
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			source := program.pod(t, offline...)
			source.mount("app", node.Tool("opentelemetry-"+program.image), "/agent").Readonly = true
			family := captureForClones(t, source)
			require.Equal(t, []string{"trace IDs"}, repeating(t, drawFromCopies(source, draw)))
			require.Empty(t, repeating(t, family.drawFromAll(2, draw)))
		})
	}
}
