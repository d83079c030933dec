//go:build helm && (manual || migration)

package helm

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/cluster"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

// lostNodeSection takes ten minutes and a power cut, so TestMigration runs it.
const lostNodeSection = "Survive a lost node"

var (
	pagePart    = regexp.MustCompile("(?ms)^## ([^\\n]*)$|^```sh\\n(.*?)^```$")
	publicImage = regexp.MustCompile(`(image"?:? +"?|--image=)(busybox|redis)\b`)
)

// block is a piece of shell in a section of a page.
type block struct{ section, script string }

func blocksOf(t *testing.T, page string) (blocks []block) {
	text, err := os.ReadFile("../../docs/" + page)
	require.NoError(t, err)
	var section string
	for _, part := range pagePart.FindAllStringSubmatch(string(text), -1) {
		if part[1] != "" {
			section = part[1]
		} else {
			blocks = append(blocks, block{section: section, script: part[2]})
		}
	}
	return blocks
}

// runAsReader runs commands of the manual in the repository. It changes only the registries, and one setting for this machine's disk.
func runAsReader(t *testing.T, script string) (string, error) {
	script = strings.NewReplacer(
		"PUSH=registry.example", "PUSH=http://"+c.Registry.Address,
		"registry.example/checkpoints", "http://"+checkpointRegistry+"/checkpoints",
		"registry.example", c.Registry.Address,
		"packaging/chart", "packaging/chart "+baseSettings,
	).Replace(publicImage.ReplaceAllString(script, "${1}registry.example/$2"))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = "../.."
	cmd.Env = append(os.Environ(),
		"PATH="+strings.Join([]string{node.Tool("kubernetes"), node.Tool("helm-4"), os.Getenv("PATH")}, ":"),
		"KUBECONFIG="+cluster.Kubeconfig, "KUBECACHEDIR="+t.TempDir(), "NO_PROXY=*", "no_proxy=*", "MAKEFLAGS=", "ARCHES="+runtime.GOARCH,
		"HOST="+checkpointRegistry, "NAME=nodes", "PASSWORD=open-sesame")
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}
