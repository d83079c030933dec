//go:build helm && manual

package helm

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// manual has the pages in an order in which a reader can follow them, with what each must print.
var manual = []struct {
	page   string
	prints []string
}{
	{"quick-start.md", []string{`a +Ready .* true +true`, "Captured +pod/cart", "WarmStarted +pod/cart"}},
	{"install.md", []string{"Phase: +Succeeded", "Installed +node/"}},
	{"warm-starts.md", []string{`cart-\S+ +WarmStarted`, "deployment/cart +True"}},
	{"safe-clones.md", []string{
		`cri-shim/may-differ: "POD_NAME"`, `deployment/search +\[POD_NAME\]`,
		`cri-shim/may-differ: "connection:6379"`, `deployment/orders +\[connection:6379\]`,
	}},
	{"registry.md", []string{"deployment/cart +True .*in the registry"}},
	{"drains.md", []string{"\nhello\n"}},
	{"named-checkpoints.md", []string{"\n3\n", "Saved shop/prices"}},
	{"node-features.md", []string{"pod/sized patched\npod/sized condition met"}},
	{"security.md", nil},
	{"troubleshooting.md", []string{"CaptureFailed", "yes +checkpoint and restore"}},
}

var looks = regexp.MustCompile(`(?m)^kubectl get .*\n`)

// TestManual runs the commands of every task page as they are written, on a cluster of its own.
func TestManual(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	require.Len(t, manual, len(pages), "a page is missing here")
	startCheckpointRegistry(t)
	require.NoError(t, c.Registry.Add("redis"))

	const last = "Uninstall"
	for _, m := range manual {
		blocks := slices.DeleteFunc(blocksOf(t, m.page), func(b block) bool { return b.section == last || b.section == lostNodeSection })
		if !t.Run(m.page, func(t *testing.T) { awaitPrinted(t, blocks, follow(t, blocks), m.prints) }) {
			return
		}
	}
	follow(t, slices.DeleteFunc(blocksOf(t, "install.md"), func(b block) bool { return b.section != last }))
	require.Equal(t, "containerd", shell(t, "a", kubeletEndpoint))
	tags, err := registryTags()
	require.NoError(t, err)
	require.Empty(t, tags)
}

// awaitPrinted looks again, as a reader would for an Event or a status that takes a moment.
func awaitPrinted(t *testing.T, blocks []block, printed string, patterns []string) {
	var again string
	for _, b := range blocks {
		again += strings.Join(looks.FindAllString(b.script, -1), "")
	}
	for _, pattern := range patterns {
		eventually(t, pattern, func() (string, error) {
			out, err := runAsReader(t, again)
			return printed + "\n" + out, err
		})
	}
}

// follow returns all that the blocks print. One that begins with a comment about a node runs on the node of the page's pod.
func follow(t *testing.T, blocks []block) string {
	var printed []string
	for _, b := range blocks {
		var out string
		if strings.HasPrefix(b.script, "# on the") {
			out = shell(t, kubectl(t, "get --namespace shop pod/prices", field(".spec.nodeName")), strings.ReplaceAll(b.script, "sudo ", ""))
		} else {
			var err error
			out, err = runAsReader(t, b.script)
			require.NoError(t, err, "%s\n%s", b.script, out)
		}
		t.Logf("%s\n%s", b.script, out)
		printed = append(printed, out)
	}
	return strings.Join(printed, "\n")
}
