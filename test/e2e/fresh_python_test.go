//go:build e2e

package e2e

import (
	"strings"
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

// gunicorn seeds each worker itself.
func TestFreshPythonUnderGunicorn(t *testing.T) {
	server := interpreter{image: "numpy", command: []string{"gunicorn", "--bind", ":8080", "--worker-tmp-dir", "/dev/shm", "--chdir", "/testdata/python", "draw_wsgi:application"}}
	family := captureForClones(t, server.pod(t))
	require.NotContains(t, family.report, "finding")
	ask := func(p *pod) draws {
		answer, err := p.get("/")
		require.NoError(t, err)
		return draws{"random": strings.Fields(answer)}
	}
	require.Equal(t, []string{"random"}, repeating(t, drawFromCopies(family.source, ask)))
	require.Empty(t, repeating(t, family.drawFromAll(cloneCount, ask)))
}

// Dask, Ray and Spark send functions to workers that may have no hook.
func TestFreshPythonFunctionsSurviveCloudpickle(t *testing.T) {
	pythonInterpreter.testAsOtherUser(t, "python3", "-c", `
import cloudpickle, pickle, subprocess
from random import gauss, seed
from numpy.random import normal
sent = cloudpickle.dumps(lambda: (seed(1), gauss(0, 1), normal())) + pickle.dumps(gauss)
worker = 'import pickle, sys; pickle.load(sys.stdin.buffer)(); pickle.load(sys.stdin.buffer)(0, 1); print("true")'
subprocess.run(['python3', '-I', '-c', worker], input=sent)`)
}

func TestFreshPythonWrappersPassForTheirFunctions(t *testing.T) {
	pythonInterpreter.testAsOtherUser(t, "python3", "/testdata/python/unchanged.py")
}

// A restore writes to the generator of every interpreter that has had one, so its memory must not have been reused.
func TestFreshPythonAfterAnInterpreterHasEnded(t *testing.T) {
	program := interpreter{image: "numpy", command: []string{"python3", "/testdata/python/subinterpreter.py"}}
	family := captureForClones(t, program.pod(t))
	require.Equal(t, draws{"changed": {"0"}}, draw(family.newClone().run()))
}

func TestPythonHookNamesWhoAsks(t *testing.T) {
	pythonInterpreter.testWays(t, "python3 /testdata/python/ask.py", map[string]string{
		"hostname": "gethostname getfqdn nodename uname_index uname_unpacked platform_node variable copy lower_copy field command " +
			"python3.13 ask early_reader late_reader formatter",
		"address": "resolved getnode route ioctl",
		"random": "urandom token uuid4 global_random choice instance openssl numpy_global default_rng many unnamed-callers " +
			"clock_seed clock_instance clock_numpy clock_rng clock_state clock_bits pid_seed",
	})
}

func TestPythonHookThatCannotReportCountsAsNone(t *testing.T) {
	pythonInterpreter.testUnableToReport(t, "python3", "-uc", `import random, signal; random.random(); print("ready"); signal.pause()`)
}
