//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// requireStillWarm asserts that the workload's next pod is restored from the checkpoint that it had.
func requireStillWarm(t *testing.T, template *pod, saved stored) {
	t.Helper()
	automaticPod(template, "").run().expect("app", "'kept' in globals()", "True")
	require.Equal(t, saved.ID, awaitStored(t, 1)[0].ID)
}

func TestCheckpointWhoseClonesDieIsRetiredAndCapturedAgain(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	captureFirst(template)
	old := awaitStored(t, 1)[0]
	for range 2 {
		clone := automaticPod(template, "").run()
		clone.expect("app", "'kept' in globals()", "True")
		_, _ = clone.tryEval("app", "os._exit(3)")
	}
	awaitStored(t, 0)

	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	// The first back-off is 10 s. The record is edited as if they had passed.
	histories, _ := filepath.Glob(node.StateDir + "/templates/*.json")
	require.Len(t, histories, 1)
	history := readFile(t, histories[0])
	recorded := regexp.MustCompile(`"notBefore":"(.*?)"`).FindStringSubmatch(history)
	require.NotNil(t, recorded, history)
	end, err := time.Parse(time.RFC3339Nano, recorded[1])
	require.NoError(t, err)
	writeFile(t, histories[0], strings.Replace(history, recorded[1], end.Add(-10*time.Second).Format(time.RFC3339Nano), 1))
	require.NoError(t, n.Shim.Start(ctx(t)))
	later := automaticPod(template, "").run()
	later.requireCold("app", "died")
	later.eval("app", listenOn9000)
	require.NotEqual(t, old.ID, awaitStored(t, 1)[0].ID)
}

func TestCheckpointThatFailsToRestoreIsRetired(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	captureFirst(template)
	forge(t, awaitStored(t, 1)[0].Path, "containers/0/checkpoint/fs-1.img", []byte("nonsense"))
	automaticPod(template, "").run().requireCold("app", "CRIU")
	awaitStored(t, 0)
}

func TestChangeInALaterContainerOutdatesTheCheckpoint(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "a", "b")
	next := func(value string) *pod {
		return template.clone().setEnv("b", "LEVEL", value).annotate("warm-start", "file:/ready", "on-restore-failure", "fail").run()
	}
	next("1").eval("b", "kept = open('/ready', 'w')")
	awaitStored(t, 1)
	next("1").expect("b", "'kept' in globals()", "True")
	next("2").requireCold("b", `"LEVEL" differs`)
	awaitStored(t, 0)
	next("2").eval("b", "kept = open('/ready', 'w')")
	awaitStored(t, 1)
}

func TestDebuggingRetiresNothingAndALateContainerDoes(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	first := captureFirst(template)
	saved := awaitStored(t, 1)[0]
	first.debug("debugger-1")
	automaticPod(template, "").run().debug("debugger-2")
	requireStillWarm(t, template, saved)

	// A container that every pod gets is the template's own, and was slow to start in the first.
	first.debug("slow")
	clone := automaticPod(template, "").run()
	clone.debug("slow")
	clone.awaitSaid("slow", `starting cold: .* was taken before container "slow" had started`)
	awaitStored(t, 0)
}

func TestScaleDownOfYoungClonesRetiresNothing(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	first := automaticPod(template, "").run()
	first.eval("app", "signal.signal(signal.SIGTERM, lambda *_: os._exit(2)); "+listenOn9000) // As a Go program does.
	saved := awaitStored(t, 1)[0]
	for range 3 {
		clone := automaticPod(template, "").run()
		_, err := n.StopContainer(ctx(t), &cri.StopContainerRequest{ContainerId: clone.ids["app"], Timeout: 30})
		require.NoError(t, err)
		require.EqualValues(t, 2, clone.awaitExit("app"))
	}
	// Their deaths would have been counted before that of another workload's clone, which dies later.
	other := automaticPod(template, "other").run().becomeReady()
	other.awaitSaid("app", "captured as")
	_, _ = automaticPod(template, "other").run().requireWarm().tryEval("app", "os._exit(3)")
	eventually(t, func() error {
		_, err := command(t, "grep", "-rq", `"earlyCrashes":1`, node.StateDir+"/templates")
		return err
	})
	for _, entry := range awaitStored(t, 2) {
		if entry.ID != saved.ID {
			mustRun(t, node.Binary(), "checkpoints", "rm", entry.Name)
		}
	}
	requireStillWarm(t, template, saved)
}

func TestPodDeletedInMidRestoreRetiresNothing(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	allowWarmStarts(t)
	template := newPod(t, "app")
	captureFirst(template)
	saved := awaitStored(t, 1)[0]

	// The first is held before runc looks for the sandbox's namespaces, and the second in CRIU.
	for pattern, count := range map[string]int{"criu.conf": 1, "fs-1.img": 2} {
		clone := automaticPod(template, "")
		require.NoError(t, clone.runSandbox())
		at := pauseAt(t, plansDir, pattern, count)
		start := async(func() error { return clone.runContainer(clone.container("app")) })
		<-at.reached
		sandbox, err := n.InspectPod(ctx(t), clone.id)
		require.NoError(t, err)
		stop := async(func() error {
			_, err := n.StopPodSandbox(ctx(t), &cri.StopPodSandboxRequest{PodSandboxId: clone.id})
			return err
		})
		time.Sleep(300 * time.Millisecond) // containerd may hold the stop until the create ends.
		_ = syscall.Kill(sandbox.Pid, syscall.SIGKILL)
		at.release()
		t.Log("the start:", <-start, "the stop:", <-stop)
		clone.remove()
	}
	requireStillWarm(t, template, saved)
}

// fillDisk takes all but so many bytes of the file system at dir.
func fillDisk(t *testing.T, dir string, free int64) (empty func()) {
	var disk unix.Statfs_t
	require.NoError(t, unix.Statfs(dir, &disk))
	filler := dir + "/filler"
	require.NoError(t, os.WriteFile(filler, make([]byte, int64(disk.Bavail)*disk.Bsize-free), 0o600))
	return func() { require.NoError(t, os.Remove(filler)) }
}

func TestFullStateDiskGivesAColdStartAndRetiresNothing(t *testing.T) {
	// The whole state directory moves to a small disk, which containerd's files are not on.
	require.NoError(t, n.Shim.Stop(syscall.SIGTERM))
	require.NoError(t, unix.Mount("tmpfs", node.StateDir, "tmpfs", 0, "mode=700,size=96m"))
	t.Cleanup(func() {
		require.NoError(t, errors.Join(n.Shim.Stop(syscall.SIGTERM), unix.Unmount(node.StateDir, unix.MNT_DETACH), n.Shim.Start(ctx(t))))
	})
	require.NoError(t, n.Shim.Start(ctx(t)))
	allowWarmStarts(t)
	template := newPod(t, "app")
	captureFirst(template)
	saved := awaitStored(t, 1)[0]

	// A pod that gets no record is an ordinary one, so the reason is not in its own log.
	empty := fillDisk(t, node.StateDir, 0)
	unrecorded := automaticPod(template, "").run()
	require.False(t, unrecorded.isRestored("app"))
	require.Regexp(t, "starting cold.*"+unrecorded.config.GetMetadata().GetName()+".*no space", n.Shim.Log())
	unrecorded.remove()
	empty()

	// Each of these runs out at a later step: the plans, CRIU's log.
	cold := 1
	for free := int64(32 << 10); cold == int(free>>15); free += 32 << 10 {
		empty := fillDisk(t, node.StateDir, free)
		p := automaticPod(template, "").run()
		if !p.isRestored("app") {
			p.requireCold("app", "(no space|disk.* full)")
			cold++
		}
		p.remove()
		empty()
	}
	require.Greater(t, cold, 3, "100 KiB was enough")

	// The disk fills after the pod has been admitted.
	p := automaticPod(template, "")
	require.NoError(t, p.runSandbox())
	empty = fillDisk(t, node.StateDir, 0)
	require.NoError(t, p.runContainer(p.container("app")))
	require.False(t, p.isRestored("app"))
	p.requireCold("app", "no space")
	empty()
	requireStillWarm(t, template, saved)
}
