//go:build e2e

package e2e

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// becomeNewNode empties the store. Until undo is called, the node's CPU seems to lack a feature, if one is named.
func becomeNewNode(t *testing.T, lacking string) (undo func()) {
	require.NoError(t, errors.Join(os.RemoveAll(storeDir), os.RemoveAll(node.StateDir+"/templates")))
	cpuinfo := readFile(t, "/proc/cpuinfo")
	require.Contains(t, cpuinfo, " "+lacking)
	edited := t.TempDir() + "/cpuinfo"
	writeFile(t, edited, strings.ReplaceAll(cpuinfo, " "+lacking+" ", " "))
	require.NoError(t, unix.Mount(edited, "/proc/cpuinfo", "", unix.MS_BIND, ""))
	undo = sync.OnceFunc(func() { require.NoError(t, unix.Unmount("/proc/cpuinfo", 0)) })
	t.Cleanup(undo)
	restart(t, n.Shim, syscall.SIGTERM)
	return undo
}

func TestUnlikeNodesKeepACheckpointEach(t *testing.T) {
	l := newLink(t)
	config := allowWarmStarts(t, l.flags...)
	template := newPod(t, "app")
	classes := []string{"", "popcnt"}
	for _, lacking := range classes {
		undo := becomeNewNode(t, lacking)
		first := automaticPod(template, "").run()
		first.awaitSaid("app", "starting cold: the registry has no checkpoint")
		first.eval("app", "lacking = %q; %s", lacking, listenOn9000)
		awaitCountedOnce(t, `cri_shim_warm_checkpoints_total{event="pushed"}`)
		if lacking == "" {
			l.publish(first, config, "named")
		}
		undo()
	}
	for _, lacking := range classes {
		undo := becomeNewNode(t, lacking)
		automaticPod(template, "").run().expect("app", "'+' + lacking", "+"+lacking)
		undo()
	}

	becomeNewNode(t, "popcnt")
	l.sent.Store(0)
	template.clone().annotate("restore-from", "named").run().requireCold("app", "was not fetched: this node's CPU lacks .*popcnt")
	require.Less(t, l.sent.Load(), int64(16<<10))
}

func TestAnotherXSAVESizeIsRefused(t *testing.T) {
	source := idlePod(t).run()
	dir := source.checkpoint()
	size := regexp.MustCompile(`"xsaveBytes":[1-9]\d{2,}`)
	manifest := readFile(t, dir+"/manifest.json")
	require.Regexp(t, size, manifest)
	writeFile(t, dir+"/manifest.json", size.ReplaceAllString(manifest, `"xsaveBytes":512`))
	source.clone().refusesRestore(dir, codes.FailedPrecondition, "XSAVE size of 512 bytes")
}

func TestACloneHasItsOwnPodsCPUMasks(t *testing.T) {
	allowWarmStarts(t)
	// Not every CPU has thermal_throttle, which is the one that kubelet masks.
	const first, second = "/sys/devices/system/cpu/cpu0/topology", "/sys/devices/system/cpu/cpu1/topology"
	const visible = "[bool(os.listdir(path)) for path in ['" + first + "', '" + second + "', '/sys/firmware']]"
	template := newPod(t, "app")
	template.security("app").MaskedPaths = []string{first, "/sys/firmware"}
	captureFirst(template).expect("app", visible, "[False, True, False]")

	template.security("app").MaskedPaths = []string{"/sys/firmware", second, "/sys/devices/system/cpu/cpu9999/topology"}
	clone := automaticPod(template, "").run()
	clone.awaitSaid("app", "restored from checkpoint")
	clone.expect("app", visible, "[True, False, False]")
	require.Error(t, func() error {
		_, err := clone.tryEval("app", "open('"+second+"/new', 'w')")
		return err
	}())

	again := template.clone().restore(clone.checkpoint())
	again.expect("app", visible, "[True, False, False]")
}

func TestAChangedDefaultSeccompProfileNamesContainerdsUpgrade(t *testing.T) {
	source := idlePod(t)
	source.security("app").Seccomp = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
	dir := source.run().checkpoint()
	const spec = "containers/0/spec.dump"
	forge(t, dir, spec, []byte(strings.Replace(readFile(t, dir+"/"+spec), `"accept4"`, `"acct"`, 1)))
	source.clone().refusesRestore(dir, codes.FailedPrecondition, "seccomp profile", "an upgrade of containerd")
}
