package runtimehook

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
)

func interpreterSetup(args []string, environment ...string) *Setup {
	setup := &Setup{Environment: environment, spec: &specs.Spec{Process: &specs.Process{Args: args}}}
	setup.addPython()
	setup.addNode()
	setup.addRuby()
	return setup
}

// An empty entry in PYTHONPATH would stand for the working directory.
func TestInterpreterOptionsGainNoEmptyEntry(t *testing.T) {
	require.ElementsMatch(t, []string{
		"PYTHONPATH=/dev/cri-shim/python",
		"NODE_OPTIONS=--require=/dev/cri-shim/node/hook.cjs",
		"RUBYOPT=-r/dev/cri-shim/ruby/hook.rb",
	}, interpreterSetup(nil, "PYTHONPATH=").Environment)
}

func TestInterpreterHooksComeBeforeThePodsOptions(t *testing.T) {
	require.ElementsMatch(t, []string{
		"PYTHONPATH=/dev/cri-shim/python:/app:/lib",
		"NODE_OPTIONS=--require=/dev/cri-shim/node/hook.cjs -r agent",
		"RUBYOPT=-r/dev/cri-shim/ruby/hook.rb -w",
	}, interpreterSetup(nil, "PYTHONPATH=/replaced", "PYTHONPATH=/app:/lib", "NODE_OPTIONS=-r agent", "RUBYOPT=-w").Environment)
}

func TestNodeHookIsLeftOutWhereNodeWouldRefuseIt(t *testing.T) {
	for _, option := range []string{"--permission", "--experimental-permission", "--experimental-policy=policy.json"} {
		require.Empty(t, interpreterSetup([]string{"node", option, "app.js"}).getenv("NODE_OPTIONS"))
		require.Empty(t, interpreterSetup([]string{"sh", "-c", "exec node " + option + " app.js"}).getenv("NODE_OPTIONS"))
		require.Equal(t, option, interpreterSetup(nil, "NODE_OPTIONS="+option).getenv("NODE_OPTIONS"))
	}
	require.NotEmpty(t, interpreterSetup([]string{"node", "app.js", "--permissions-file=roles"}).getenv("NODE_OPTIONS"))
}
