package runtimehook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
)

func interpreterSetup(t *testing.T, args []string, environment ...string) *Setup {
	return setupWithFile(t, "unused", "", args, environment...)
}

func setupWithFile(t *testing.T, name, content string, args []string, environment ...string) *Setup {
	root := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	setup, err := For(&specs.Spec{Root: &specs.Root{Path: root}, Process: &specs.Process{Args: args, Cwd: "/", Env: environment}})
	require.NoError(t, err)
	return setup
}

// An empty entry in PYTHONPATH would stand for the working directory.
func TestInterpreterOptionsGainNoEmptyEntry(t *testing.T) {
	require.ElementsMatch(t, []string{
		"PYTHONPATH=/dev/cri-shim/python",
		"NODE_OPTIONS=--require=/dev/cri-shim/node/hook.cjs",
		"RUBYOPT=-r/dev/cri-shim/ruby/hook.rb",
	}, interpreterSetup(t, nil, "PYTHONPATH=").Environment)
}

func TestInterpreterHooksComeBeforeThePodsOptions(t *testing.T) {
	require.ElementsMatch(t, []string{
		"PYTHONPATH=/dev/cri-shim/python:/app:/lib",
		"NODE_OPTIONS=--require=/dev/cri-shim/node/hook.cjs -r agent",
		"RUBYOPT=-r/dev/cri-shim/ruby/hook.rb -w",
	}, interpreterSetup(t, nil, "PYTHONPATH=/replaced", "PYTHONPATH=/app:/lib", "NODE_OPTIONS=-r agent", "RUBYOPT=-w").Environment)
}

func TestNodeHookIsLeftOutWhereNodeWouldRefuseIt(t *testing.T) {
	for _, option := range []string{"--permission", "--experimental-permission", "--experimental-policy=policy.json"} {
		require.Empty(t, interpreterSetup(t, []string{"node", option, "app.js"}).getenv("NODE_OPTIONS"))
		require.Empty(t, interpreterSetup(t, []string{"sh", "-c", "exec node " + option + " app.js"}).getenv("NODE_OPTIONS"))
		require.Empty(t, setupWithFile(t, "start", "exec node "+option+" app.js", []string{"/start"}).getenv("NODE_OPTIONS"))
		require.Empty(t, setupWithFile(t, "package.json", `{"scripts": {"start": "node `+option+` ."}}`, []string{"npm", "start"}).getenv("NODE_OPTIONS"))
		require.Equal(t, option, interpreterSetup(t, nil, "NODE_OPTIONS="+option).getenv("NODE_OPTIONS"))
	}
	require.NotEmpty(t, interpreterSetup(t, []string{"node", "app.js", "--permissions-file=roles"}).getenv("NODE_OPTIONS"))
}

func TestHookDoesNotHideAStartScriptsDefault(t *testing.T) {
	for _, name := range []string{"PYTHONPATH", "NODE_OPTIONS", "RUBYOPT"} {
		for script, hasDefault := range map[string]bool{
			`export NAME=${NAME:-own}`:              true,
			`: "${NAME:="own"}"`:                    true,
			`export NAME="${NAME---own}"`:           true,
			`[ -z "$NAME" ] && export NAME=own`:     true,
			`export NAME="own ${NAME:-}"`:           false,
			`export NAME="own ${NAME:-""}"`:         false,
			`export NAME=own${NAME:+:$NAME}`:        false,
			`[ -z "$NAME_EXTRA" ] || echo ${A:-no}`: false,
		} {
			script = strings.ReplaceAll(script, "NAME", name)
			require.Equal(t, hasDefault, setupWithFile(t, "start", script, []string{"sh", "start"}).getenv(name) == "", script)
			require.Contains(t, setupWithFile(t, "start", script, []string{"sh", "start"}, name+"=given").getenv(name), Dir, script)
		}
	}
}
