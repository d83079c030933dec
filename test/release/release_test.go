//go:build release

// Package release fails on an incompatible change to what has been released. It
// reads the same things from the release's source and from this tree, and reports
// those that only the release has. test/lists/releases.txt names the releases.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const module = "github.com/cri-shim/cri-shim"

// surface is all that users of one source tree can depend on.
type surface struct {
	// binary is cri-shim with testdata/describe.go added.
	binary string
	// items has one line for each thing, such as "flag --name of cri-shim restore".
	items []string
}

func readSurface(t *testing.T, dir string) surface {
	s := surface{binary: buildDescribing(t, dir)}
	source := loadSource(t, dir)
	metrics := describeMetrics(t, s.binary)
	s.items = slices.Concat(
		describeCommands(t, s.binary),
		source.annotations(),
		metricItems(metrics),
		source.labelValues(metrics),
	)
	return s
}

// breaks lists what works with the release and does not with a later tree.
func breaks(t *testing.T, released, later surface) []string {
	found := refusedKeys(t, released.binary, later.binary)
	for _, item := range released.items {
		if !slices.Contains(later.items, item) {
			found = append(found, "gone: "+item)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func releasedSource(commit string) string { return node.Tool("release@"+commit, "source") }

func TestRelease(t *testing.T) {
	require.NotEmpty(t, os.Getenv("CRI_SHIM_ISOLATED"), "this starts cri-shim on its default paths; use `sudo make test-release`")
	lastRelease := os.Getenv("CRI_SHIM_RELEASE")
	released := readSurface(t, releasedSource(lastRelease))
	t.Logf("the release has:\n%s", strings.Join(released.items, "\n"))

	t.Run("ThisTreeIsCompatible", func(t *testing.T) {
		tree, err := filepath.Abs("../..")
		require.NoError(t, err)
		if found := breaks(t, released, readSurface(t, tree)); len(found) > 0 {
			t.Errorf("these changes would break users of the release:\n%s", strings.Join(found, "\n"))
		}
	})

	t.Run("EachKindOfBreakIsFound", func(t *testing.T) {
		unedited := released
		if lastRelease != editedRelease {
			unedited = readSurface(t, releasedSource(editedRelease))
		}
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(releasedSource(editedRelease))))
		for _, edit := range slices.Concat(breakingEdits, harmlessEdits) {
			edit.apply(t, dir)
		}
		found := strings.Join(breaks(t, unedited, readSurface(t, dir)), "\n")
		for _, edit := range breakingEdits {
			require.Contains(t, found, edit.report)
		}
		for _, edit := range harmlessEdits {
			require.NotContains(t, found, edit.report)
		}
	})
}

// run returns the output of a command that must succeed.
func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s %q: %s", name, args, &stderr)
	return string(out)
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}
