//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// hookServer answers GET /NAME on port 8081, and lists in calls the requests that it has finished.
// A test steers it through files in /control, which is not saved: NAME.wait delays the answer, and NAME.status replaces it.
const hookServer = `
import http.server
calls = []
class Hook(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        control = '/control' + self.path
        with open(control + '.began', 'a') as began: began.write('x')
        while os.path.exists(control + '.wait'): time.sleep(0.01)
        calls.append(self.path[1:])
        self.send_response_only(int(open(control + '.status').read()) if os.path.exists(control + '.status') else 200)
        self.send_header('Location', '/elsewhere'); self.end_headers()
        self.wfile.write(b'no key\n\xff\x1b' + b'.' * 5000)
kept = http.server.ThreadingHTTPServer(('', 8081), Hook)
background(kept.serve_forever)`

// hookedPod describes a pod whose first container can run hookServer.
func hookedPod(t *testing.T, containers ...string) *pod {
	p := newPod(t, containers...)
	p.mount(containers[0], p.volume("csi", "control"), "/control")
	return p
}

func (p *pod) withHooks() *pod {
	return p.annotate("before-capture", "http:8081/before", "after-restore", "http:8081/after")
}

func (p *pod) controlFile(name string) string { return filepath.Join(p.volume("csi", "control"), name) }

// delayHook keeps a hook from answering until release is called.
func (p *pod) delayHook(name string) (release func()) {
	require.NoError(p.t, os.RemoveAll(p.controlFile(name+".began")))
	writeFile(p.t, p.controlFile(name+".wait"), "")
	return func() { require.NoError(p.t, os.Remove(p.controlFile(name+".wait"))) }
}

func (p *pod) awaitHookBegun(name string, times int) {
	p.t.Helper()
	eventually(p.t, func() error {
		began, _ := os.ReadFile(p.controlFile(name + ".began"))
		return unless(len(began) == times, "%s has begun %d times", name, len(began))
	})
}

// newClient connects now, and fails unless the condition holds when it is served.
func (p *pod) newClient(container, condition string) <-chan error {
	return async(func() error {
		_, err := p.tryEval(container, "assert "+condition+", calls")
		return err
	})
}

// startInBackground creates a container and begins to start it.
func (p *pod) startInBackground(name string) <-chan error {
	created, err := n.CreateContainer(ctx(p.t), &cri.CreateContainerRequest{PodSandboxId: p.id, SandboxConfig: p.config, Config: p.container(name)})
	require.NoError(p.t, err)
	p.ids[name] = created.GetContainerId()
	return async(func() error {
		_, err := n.StartContainer(ctx(p.t), &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
		return err
	})
}

func (p *pod) requireStoppedAndRestartsCold(container, reason string) {
	p.t.Helper()
	p.awaitSaid(container, "cri-shim/after-restore.* failed: "+reason+".*; stopped ")
	require.EqualValues(p.t, 137, p.awaitExit(container))
	p.restartContainer(container)
	p.await(container, "'kept' not in globals()")
}

// savedWithHooks returns a running source whose checkpoint is "v1".
func savedWithHooks(t *testing.T, config string, containers ...string) *pod {
	source := hookedPod(t, containers...).withHooks().annotate("warm-start", "manual").run()
	source.eval(containers[0], hookServer)
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)
	return source
}

func (p *pod) hookedClone() *pod {
	clone := p.clone().withHooks().annotate("restore-from", "v1")
	require.NoError(p.t, clone.runSandbox())
	return clone
}

func TestHookExampleGivesEachCloneItsOwnKey(t *testing.T) {
	allowWarmStarts(t)
	_, manual, _ := strings.Cut(readFile(t, "../../docs/safe-clones.md"), "## Do it again in each clone\n")
	manual, _, _ = strings.Cut(manual, "\n## ")
	program := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(manual)[1]
	annotations := regexp.MustCompile(`(?m)^    cri-shim/(\S+): (.*)$`).FindAllStringSubmatch(manual, -1)
	require.Len(t, annotations, 3)

	countSignatures := func(annotations [][]string) int {
		signatures := map[string]bool{}
		for i := range 3 {
			p := newPod(t)
			p.add("app", "python", "python3", "-c", program)
			p.config.Labels = map[string]string{"pod-template-hash": fmt.Sprint(t.Name(), len(annotations))}
			for _, match := range annotations {
				p.annotate(match[1], match[2])
			}
			if i == 0 {
				p.run().awaitSaid("app", "captured as")
			} else {
				p.run().awaitSaid("app", "restored from")
			}
			signature, err := p.get("/hello")
			require.NoError(t, err)
			signatures[signature] = true
		}
		return len(signatures)
	}
	require.Equal(t, 1, countSignatures(annotations[:2]))
	require.Equal(t, 3, countSignatures(annotations))
}

func TestHooksKeepClientsWaitingInSourceAndClone(t *testing.T) {
	allowWarmStarts(t)
	template := hookedPod(t, "app")
	template.container("app").Annotations = map[string]string{"io.kubernetes.container.ports": `[{"name":"admin","containerPort":8081}]`}
	hooked := func() *pod {
		return automaticPod(template, "").withHooks().annotate("after-restore", "http:admin/after", "may-differ", "volume:/control")
	}

	source := hooked().run()
	releaseBefore := source.delayHook("before")
	releaseAfter := source.delayHook("after")
	source.eval("app", hookServer+"\nready = socket.create_server(('', 9000))")
	source.awaitHookBegun("before", 1)
	// The block that any automatic capture has ends after 10 s, and this hook takes longer.
	source.sh("app", "sleep 10")
	client := source.newClient("app", "calls == ['before', 'after']")
	requireWaiting(t, client)
	releaseBefore()
	source.awaitHookBegun("after", 1)
	late := source.newClient("app", "calls == ['before', 'after']")
	requireWaiting(t, client, late)
	releaseAfter()
	require.NoError(t, <-client)
	require.NoError(t, <-late)
	source.awaitSaid("app", "captured as")

	clone := hooked()
	require.NoError(t, clone.runSandbox())
	release := clone.delayHook("after")
	started := clone.startInBackground("app")
	clone.awaitHookBegun("after", 1)
	client = clone.newClient("app", "calls == ['before', 'after']")
	requireWaiting(t, client, started)
	clone.refusesCheckpointFor(codes.Aborted, "after-restore has not finished")
	release()
	require.NoError(t, <-started)
	require.NoError(t, <-client)
	requireEmpty(t, node.StateDir+"/lifecycle-hooks")

	automaticPod(template, "").annotate("may-differ", "volume:/control").run().requireCold("app", "had the annotation cri-shim/after-restore")
	awaitStored(t, 0)
}

// refusesCheckpointFor is refusesCheckpoint for a pod that need not be reachable afterwards.
func (p *pod) refusesCheckpointFor(code codes.Code, words ...string) {
	p.t.Helper()
	dir := p.t.TempDir()
	refused(p.t, p.tryCheckpoint(dir), code, words...)
	requireEmpty(p.t, dir)
}

func TestHookCommandRunsAsItsContainer(t *testing.T) {
	config := allowWarmStarts(t)
	annotate := func(p *pod) *pod {
		const script = "cat /proc/self/cgroup >/tmp/after; [ ! -e /control/fail ] || { echo no key >&2; exit 3; }"
		return p.annotate("before-capture.b", "exec:touch /tmp/before", "after-restore.b", fmt.Sprintf(`exec:["sh", "-c", %q]`, script))
	}
	source := annotate(hookedPod(t, "b", "a")).annotate("warm-start", "manual")
	source.run().eval("a", "kept = 1")
	source.eval("b", "kept = 1")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)

	clone := annotate(source.clone()).annotate("restore-from", "v1").run()
	for _, p := range []*pod{source, clone} {
		p.sh("b", "[ -e /tmp/before ]; cmp /tmp/after /proc/1/cgroup")
		p.sh("a", "[ ! -e /tmp/after ]")
	}

	failing := annotate(source.clone()).annotate("restore-from", "v1")
	writeFile(t, failing.controlFile("fail"), "")
	require.NoError(t, failing.runSandbox())
	require.NoError(t, failing.runContainer(failing.container("a")))
	refused(t, failing.runContainer(failing.container("b")), codes.FailedPrecondition, `exited with 3: "no key"`)
	failing.requireStoppedAndRestartsCold("b", "its command exited with 3")
	require.True(t, failing.isRestored("a"))
	require.EqualValues(t, 1, metric(t, `cri_shim_warm_checkpoints_total{event="after_restore_failed"}`))
	require.Contains(t, n.Shim.Log(), "cri-shim/after-restore.b failed")

	unprivileged := idlePod(t).annotate("before-capture", `["sh", "-c", "id -u; exit 1"]`)
	unprivileged.security("app").RunAsUser = &cri.Int64Value{Value: 1234}
	unprivileged.run().refusesCheckpointFor(codes.FailedPrecondition, `exited with 1: "1234"`)
}

func TestHookOfTheWholePodRunsAfterItsLastContainer(t *testing.T) {
	source := savedWithHooks(t, allowWarmStarts(t), "a", "b")
	stuck := source.hookedClone()
	stuck.delayHook("after")
	require.NoError(t, stuck.runContainer(stuck.container("a")))
	timedOut := stuck.startInBackground("b")

	clone := source.hookedClone()
	require.NoError(t, clone.runContainer(clone.container("a")))
	client := clone.newClient("a", "calls == ['before', 'after']")
	requireWaiting(t, client)
	require.NoError(t, clone.runContainer(clone.container("b")))
	require.NoError(t, <-client)

	mixed := source.hookedClone().setEnv("b", "CHANGED", "1")
	require.NoError(t, mixed.runContainer(mixed.container("a")))
	require.NoError(t, mixed.runContainer(mixed.container("b")))
	require.NoError(t, <-mixed.newClient("a", "calls == ['before', 'after']"))
	mixed.awaitSaid("b", "starting cold")

	redirected := source.hookedClone()
	writeFile(t, redirected.controlFile("after.status"), "302")
	require.NoError(t, redirected.runContainer(redirected.container("a")))
	err := redirected.runContainer(redirected.container("b"))
	refused(t, err, codes.FailedPrecondition, `the answer is 302: "no key\n\xff\x1b...`, "stopped a, b")
	require.Less(t, len(err.Error()), 500)
	require.NoFileExists(t, redirected.controlFile("elsewhere.began"))
	redirected.requireStoppedAndRestartsCold("a", "the answer is 302")

	refused(t, <-timedOut, codes.FailedPrecondition, "did not finish within 30s")
	stuck.requireStoppedAndRestartsCold("a", "it did not finish")
}

func TestHookThatFailsLeavesAColdContainersStartAlone(t *testing.T) {
	source := savedWithHooks(t, allowWarmStarts(t), "a", "b")
	// Only CRIU reads this image, so b is prepared, and then falls back.
	forge(t, storeDir+"/default/v1", "containers/1/checkpoint/fs-1.img", []byte("nonsense"))
	clone := source.hookedClone()
	writeFile(t, clone.controlFile("after.status"), "500")
	require.NoError(t, clone.runContainer(clone.container("a")))
	require.NoError(t, clone.runContainer(clone.container("b")))
	clone.requireStoppedAndRestartsCold("a", "the answer is 500")
	clone.requireCold("b", "CRIU")
}

func TestHookAfterRestoreFollowsAFailedCapture(t *testing.T) {
	allowWarmStarts(t)
	p := hookedPod(t, "app").withHooks().run()
	p.eval("app", hookServer)
	requirePrepared := func() {
		t.Helper()
		p.expect("app", "calls", "['before', 'after']")
		p.eval("app", "calls.clear()")
	}

	writeFile(t, p.controlFile("before.status"), "500")
	p.refusesCheckpointFor(codes.FailedPrecondition, "cri-shim/before-capture failed: the answer is 500")
	requirePrepared()
	p.awaitSaid("app", "cri-shim/before-capture failed")
	require.EqualValues(t, 1, metric(t, `cri_shim_warm_checkpoints_total{event="before_capture_failed"}`))
	require.NoError(t, os.Remove(p.controlFile("before.status")))

	release := p.delayHook("before")
	call, cancel := context.WithCancel(ctx(t))
	defer cancel()
	cancelled := async(func() error {
		_, err := n.CheckpointPod(call, p.checkpointRequest(t.TempDir()))
		return err
	})
	p.awaitHookBegun("before", 1)
	cancel()
	refused(t, <-cancelled, codes.Canceled)
	client := p.newClient("app", "calls")
	requireWaiting(t, client)
	release()
	require.NoError(t, <-client)
	requirePrepared()

	p.eval("app", "queue = libc.mq_open(b'/q', os.O_CREAT | os.O_RDWR, 0o600, None)")
	p.refusesCheckpointFor(codes.FailedPrecondition, "POSIX message queue")
	requirePrepared()
	p.eval("app", "os.close(queue); libc.mq_unlink(b'/q')")

	writeFile(t, p.controlFile("after.status"), "500")
	p.refusesCheckpointFor(codes.FailedPrecondition, "cri-shim/after-restore failed")
	p.requireStoppedAndRestartsCold("app", "the answer is 500")
}

func TestHooksSurviveTheDaemonsDeath(t *testing.T) {
	source := savedWithHooks(t, allowWarmStarts(t), "app")
	interrupted := func() (clone *pod, release func()) {
		clone = source.hookedClone()
		release = clone.delayHook("after")
		clone.startInBackground("app")
		clone.awaitHookBegun("after", 1)
		return clone, release
	}
	good, releaseGood := interrupted()
	failing, releaseFailing := interrupted()
	lost, _ := interrupted()
	stuck, _ := interrupted()
	removed, _ := interrupted()
	releaseSource := source.delayHook("before")
	source.eval("app", "calls.clear()")
	captured := async(func() error { return source.tryCheckpoint(t.TempDir()) })
	source.awaitHookBegun("before", 1)

	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	require.Error(t, <-captured)
	writeFile(t, failing.controlFile("after.status"), "500")
	writeFile(t, node.StateDir+"/lifecycle-hooks/"+lost.id+".json", "{")
	_, err := n.Direct.RemovePodSandbox(ctx(t), &cri.RemovePodSandboxRequest{PodSandboxId: removed.id})
	require.NoError(t, err)
	releaseGood()
	releaseFailing()
	releaseSource()
	sourceClient := source.newClient("app", "'after' in calls")
	cloneClient := good.newClient("app", "calls == ['before', 'after', 'after']")
	requireWaiting(t, sourceClient, cloneClient)
	require.NoError(t, n.Shim.Start(ctx(t)))

	require.NoError(t, <-sourceClient)
	require.NoError(t, <-cloneClient)
	failing.requireStoppedAndRestartsCold("app", "the answer is 500")
	lost.requireStoppedAndRestartsCold("app", "cri-shim's record of it is unreadable")
	for tries := 2; tries <= 3; tries++ {
		stuck.awaitHookBegun("after", tries)
		restart(t, n.Shim, syscall.SIGKILL)
	}
	stuck.requireStoppedAndRestartsCold("app", "it was interrupted 3 times")
	eventually(t, func() error {
		records, err := os.ReadDir(node.StateDir + "/lifecycle-hooks")
		return unless(err == nil && len(records) == 0, "there are the records %v: %v", records, err)
	})
}

func TestHookIsDroppedWithItsInterruptedRestore(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	clone := savedWithHooks(t, allowWarmStarts(t), "app").hookedClone()
	// The daemon writes this image, and CRIU is the second to open it.
	inCRIU := pauseAt(t, plansDir, "fs-1.img", 2)
	started := clone.startInBackground("app")
	<-inCRIU.reached
	require.Contains(t, clone.nftTables(), "cri-shim-lifecycle-hooks")
	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	require.Error(t, <-started)
	inCRIU.release()
	eventually(t, func() error {
		resp, err := n.Direct.ContainerStatus(ctx(t), &cri.ContainerStatusRequest{ContainerId: clone.ids["app"]})
		return unless(resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_EXITED, "containerd has not given up the start: %v", err)
	})
	require.NoError(t, n.Shim.Start(ctx(t)))

	clone.restartContainer("app")
	require.False(t, clone.isRestored("app"))
	require.NoFileExists(t, clone.controlFile("after.began"))
}

func TestHooksThatCannotRunGiveAColdStartOrARefusal(t *testing.T) {
	source := savedWithHooks(t, allowWarmStarts(t), "app")
	const saved = storeDir + "/default/v1"
	source.clone().withHooks().restore(saved).expect("app", "calls", "['before', 'after']")
	source.clone().refusesRestore(saved, codes.FailedPrecondition, "had the annotation cri-shim/after-restore")

	clone := func() *pod { return source.clone().withHooks().annotate("restore-from", "v1") }
	clone().annotate("after-restore", "http:8081/other").run().requireCold("app", "cri-shim/after-restore is not as in the pod that was saved")
	clone().annotate("after-restore", "/after").run().requireCold("app", "neither a request nor a command")
	clone().annotate("afterrestore.app", "exec:true").run().requireCold("app", `did you mean cri-shim/after-restore.app\?`)
	awaitStored(t, 1)

	onHost := clone().onHostNetwork().run()
	onHost.requireCold("app", "on the host network its connections cannot be made to wait")
	onHost.refusesCheckpointFor(codes.FailedPrecondition, "on the host network")
	clone().onHostNetwork().refusesRestore(saved, codes.FailedPrecondition, "on the host network")

	// Only CRIU reads this image, so the container falls back after its connections were blocked.
	forge(t, saved, "containers/0/checkpoint/fs-1.img", []byte(strings.Repeat("x", 8)))
	clone().run().requireCold("app", "CRIU")
}
