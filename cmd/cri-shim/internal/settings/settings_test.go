package settings

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the reference in docs/configuration.md")

func load(t *testing.T, content string, args ...string) (*Settings, error) {
	path := filepath.Join(t.TempDir(), "config.toml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	s, flags := New(), pflag.NewFlagSet("", pflag.ContinueOnError)
	s.AddFlags(flags)
	require.NoError(t, flags.Parse(append(args, "--config", path)))
	return s, s.Load()
}

func TestFileFromWindowsAndFlagsThatWin(t *testing.T) {
	s, err := load(t, "\uFEFF# node\r\ncontainerd = 'unix:///run/k3s/c.sock'\r\nmax-parallel-pulls = 1_0\r\npull-timeout = \"1h30m\"\r\n"+
		"max-volume-size = \"1.5Gi\"\r\npriority-pull-namespace = [\"a\", \"b,c\"]\r\nreserved-cpus = 0\r\nmax-queued-pulls = 5", "--max-queued-pulls", "7")
	require.NoError(t, err)
	require.Equal(t, "/run/k3s/c.sock", s.Containerd)
	require.Equal(t, []int{10, 7}, []int{s.Pulls.Parallel, s.Pulls.Queued})
	require.Equal(t, 90*time.Minute, s.Pulls.Timeout)
	require.EqualValues(t, 3<<29, s.Checkpoints.Volumes)
	require.Equal(t, []string{"a", "b,c"}, s.Pulls.UrgentNamespaces)

	var first, second strings.Builder
	s.Write(&first)
	again, err := load(t, first.String())
	require.NoError(t, err)
	again.Write(&second)
	require.Equal(t, first.String(), second.String(), "what is printed loads to the same settings")
}

func TestErrorsHaveALineAndASuggestion(t *testing.T) {
	for line, suggestion := range map[string]string{
		"max_parallel_pull = 3":      "did you mean max-parallel-pulls?",
		"cpuPinning = true":          "did you mean cpu-pinning?",
		"[pulls]":                    "at the top",
		`cpu-pinning = "yes"`:        "true or false",
		"max-parallel-pulls = -1":    "use 0",
		"max-queued-pulls = 2.5":     "whole number",
		"pull-timeout = 30":          `"90s"`,
		"pull-timeout = 30s":         "double quotes",
		`max-volume-size = "4GB"`:    `"4Gi"`,
		`cpu-policy = "single-numa"`: "single-numa-node",
		`listen = "tcp://host:1"`:    "unix://",
		`metrics-address = "9100"`:   "127.0.0.1:9900",
		`metrics-address = ":99999"`: "127.0.0.1:9900",
		`state-dir = "state"`:        "absolute",
		`log-level = "warn"`:         "log-level",
	} {
		_, err := load(t, "log-level = \"info\"\n\n"+line+"\n", "--max-queued-pulls", "1")
		require.ErrorContains(t, err, "config.toml:3: ", line)
		require.ErrorContains(t, err, suggestion, line)
	}
}

func TestReferenceIsCurrent(t *testing.T) {
	const path, heading = "../../../../docs/configuration.md", "| Key and flag | Default | Meaning |\n|---|---|---|\n"
	doc, err := os.ReadFile(path)
	require.NoError(t, err)
	want, _, _ := strings.Cut(string(doc), heading)
	want += heading
	New().flags.VisitAll(func(f *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(f)
		want += fmt.Sprintf("| `%s` | `%s` | %s |\n", f.Name, tomlValue(f), usage)
	})
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
		return
	}
	require.Equal(t, want, string(doc), "run this test with -update")
}
