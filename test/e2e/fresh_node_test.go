//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

var nodeInterpreter = interpreter{
	image:     "node",
	command:   []string{"node", "/testdata/node/draw.mjs"},
	ownOption: []string{"NODE_OPTIONS", "--require /testdata/node/preload.cjs"},
}

func TestFreshNode(t *testing.T) { nodeInterpreter.testClones(t) }

func TestFreshNodeLoadsTheHookAsAnyUser(t *testing.T) {
	nodeInterpreter.testAsOtherUser(t, "node", "-p", `!String(Math.random).includes("native code")`)
}

func TestFreshNodeWithHooksOff(t *testing.T) { nodeInterpreter.testHooksOff(t) }

func TestFreshNodeKeepsASeed(t *testing.T) {
	seeded := interpreter{image: "node", command: []string{"node", "--random-seed=42", "/testdata/node/draw.mjs"}}
	testSeed(t, seeded.pod(t), func(name string) bool { return strings.HasSuffix(name, "Math.random") })
}

// Node would exit if it were told to load the hook.
func TestFreshNodeStartsUnderItsPermissionModel(t *testing.T) {
	allowWarmStarts(t)
	restricted := interpreter{image: "node", command: []string{"node", "--experimental-permission", "--allow-fs-read=/testdata/*", "/testdata/node/preload.cjs"}}
	restricted.pod(t).annotate("warm-start", "manual").run().awaitLog("app", "the pod's own option works")
}

func TestNodeHookNamesWhoAsks(t *testing.T) {
	nodeInterpreter.testWays(t, "node /testdata/node/ask.cjs", map[string]string{
		"hostname": "hostname variable destructured computed shared copied schema imported namespace settings node",
		"address":  "interfaces resolved route",
		"random":   "math context many unnamed-callers bytes rng prng pseudo promised random_uuid integer values web key group exchange prime",
	})
}

// One thread's hook does not vouch for another's.
func TestNodeHookThatCannotReportCountsAsNone(t *testing.T) {
	const ready = `() => { console.log("ready"); setInterval(() => {}, 1e6) }`
	for name, program := range map[string]string{
		"beside a worker":          `Math.random(); new worker_threads.Worker("require('worker_threads').parentPort.postMessage(0); setInterval(() => {}, 1e6)", {eval: true}).on("message", ` + ready + `)`,
		"in a worker that is gone": `new worker_threads.Worker("Math.random()", {eval: true}).on("exit", ` + ready + `)`,
	} {
		t.Run(name, func(t *testing.T) { nodeInterpreter.testUnableToReport(t, "node", "-e", program) })
	}
}
