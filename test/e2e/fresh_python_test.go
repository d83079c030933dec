//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var pythonInterpreter = interpreter{
	image:   "numpy",
	command: []string{"python3", "/testdata/python/draw.py"},
	// Debian links to these libraries only as it installs them.
	environment: []string{"LD_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu/blas:/usr/lib/x86_64-linux-gnu/lapack:/usr/lib/aarch64-linux-gnu/blas:/usr/lib/aarch64-linux-gnu/lapack"},
	ownOption:   []string{"PYTHONPATH", "/testdata/python/site"},
}

func TestFreshPython(t *testing.T) { pythonInterpreter.testClones(t) }

func TestFreshPythonLoadsTheHookAsAnyUser(t *testing.T) {
	pythonInterpreter.testAsOtherUser(t, "python3", "-c", `import random; print(str(hasattr(random.seed, "__wrapped__")).lower())`)
}

func TestFreshPythonWithHooksOff(t *testing.T) { pythonInterpreter.testHooksOff(t) }

func TestFreshPythonKeepsASeed(t *testing.T) {
	testSeed(t, pythonInterpreter.pod(t, "SEED", "42"), needsHook)
}

// A restore writes to the generator of every interpreter that has had one, so its memory must not have been reused.
func TestFreshPythonAfterAnInterpreterHasEnded(t *testing.T) {
	program := interpreter{image: "numpy", command: []string{"python3", "/testdata/python/subinterpreter.py"}}
	family := captureForClones(t, program.pod(t))
	require.Equal(t, draws{"changed": {"0"}}, draw(family.newClone().run()))
}
