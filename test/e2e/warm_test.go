//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// These tests make kubelet's calls themselves. test/cluster has the real one.

const storeDir = node.StateDir + "/checkpoints"

// allowWarmStarts returns the flag that the commands need. The test machine's disk may be nearly full.
func allowWarmStarts(t *testing.T) (configFlag string) {
	config := t.TempDir() + "/config.toml"
	writeFile(t, config, fmt.Sprintf("warm-start-namespace = ['default', 'other']\nstore-min-free-percent = 0\nmetrics-address = %q\n", node.MetricsAddress))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(storeDir)) })
	serveWith(t, "--config", config)
	return "--config=" + config
}

func (p *pod) annotate(pairs ...string) *pod {
	if p.config.Annotations == nil {
		p.config.Annotations = map[string]string{}
	}
	for i := 0; i < len(pairs); i += 2 {
		p.config.Annotations["cri-shim/"+pairs[i]] = pairs[i+1]
	}
	return p
}

func (p *pod) setEnv(container string, pairs ...string) *pod {
	p.container(container).Envs = nil
	for i := 0; i < len(pairs); i += 2 {
		p.container(container).Envs = append(p.container(container).Envs, &cri.KeyValue{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return p
}

func (p *pod) requireCold(container, reason string) {
	p.t.Helper()
	p.expect(container, "'kept' in globals()", "False")
	lines, err := n.LogLines(ctx(p.t), p.ids[container])
	require.NoError(p.t, err)
	require.Regexp(p.t, "cri-shim: starting cold: .*"+reason, strings.Join(lines, "\n"))
}

func TestWarmStartByName(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "a", "b").namespaces(func(o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_POD })
	source.mount("b", source.volume("empty-dir", "work"), "/work")
	source.setEnv("a", "POD", "old", "DB_SERVICE_HOST", "10.0.0.1", "DB_PORT", "tcp://10.0.0.1:5432").run().countOverLoopback("127.0.0.1")
	source.eval("a", "kept = 1; told = []; signal.signal(signal.SIGUSR1, lambda *_: told.append(open('/dev/cri-shim.json').read()))")
	source.eval("b", "kept = open('/work/shared', 'w'); kept.write('saved'); kept.flush()")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)

	clone := source.clone().setEnv("a", "POD", "new").annotate("restore-from", "v1", "may-differ", "POD", "restore-signal.a", "SIGUSR1", "restore-memory", "lazy")
	require.NoError(t, clone.runSandbox())
	require.Empty(t, clone.status().GetRuntimeHandler())
	init := node.ContainerConfig("init", "busybox", "sh", "-c", "echo fresh | tee /work/shared /work/own")
	init.Mounts = clone.container("b").GetMounts()
	require.NoError(t, clone.runContainer(init))
	require.Zero(t, clone.awaitExit("init"))
	require.NoError(t, clone.runContainer(clone.container("a")))
	_, err := command(t, node.Binary(), "checkpoints", "rm", "v1")
	require.ErrorContains(t, err, "being restored")
	restart(t, n.Shim, syscall.SIGKILL)
	require.NoError(t, clone.runContainer(clone.container("b")))

	clone.requireCounting()
	require.Equal(t, "savedfresh", clone.sh("b", "cat /work/shared /work/own"))
	clone.await("a", "len(told) == 1")
	clone.expect("a", "import json; me = json.loads(told[0]); me['name'], me['ips'][0], me['environment']['POD'], os.environ['POD']",
		fmt.Sprintf("('%s', '%s', 'new', 'old')", clone.config.GetMetadata().GetName(), clone.ip))
	require.EqualValues(t, 1, metric(t, `cri_shim_warm_starts_total{outcome="restored"}`))

	clone.restartContainer("b")
	clone.await("b", "'kept' not in globals()")
	clone.remove()
	again := source.clone().setEnv("a", "POD", "old").annotate("restore-from", "v1")
	again.config.Metadata.Uid = clone.config.GetMetadata().GetUid()
	again.run().expect("a", "'kept' in globals()", "False")
}

func TestWarmStartFallsBackToAColdOne(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "app")
	source.mount("app", source.volume("empty-dir", "work"), "/work")
	source.run().eval("app", "kept = 1; os.remove('/etc/issue'); open('/litter', 'w').close(); os.mkdir('/work/litter'); open('/work/seed', 'w').write('used')")
	for _, name := range []string{"good", "broken"} {
		mustRun(t, node.Binary(), "checkpoint", source.id, "--name", name, config)
	}
	// Only CRIU reads this image, so the failure comes after the files have been unpacked.
	forge(t, storeDir+"/default/broken", "containers/0/checkpoint/fs-1.img", []byte("nonsense"))

	for _, memory := range []string{"eager", "lazy"} {
		clone := source.clone().annotate("restore-from", "broken", "restore-memory", memory)
		writeFile(t, clone.volume("empty-dir", "work")+"/seed", "from init")
		clone.run().requireCold("app", "CRIU")
		clone.expect("app", "os.path.exists('/etc/issue'), os.path.exists('/litter'), os.listdir('/work'), open('/work/seed').read()", "(True, False, ['seed'], 'from init')")
		clone.roundTrip().requireRunning()
	}
	require.EqualValues(t, 2, metric(t, `cri_shim_warm_starts_total{outcome="failed"}`))

	sparse := source.clone().annotate("restore-from", "good")
	mustRun(t, "truncate", "-s", "1T", sparse.volume("empty-dir", "work")+"/sparse")
	sparse.run().requireCold("app", "over the limit")
	source.clone().annotate("restore-from", "absent").run().requireCold("app", "no checkpoint default/absent")
	source.clone().annotate("restore-from", "../default/good").run().requireCold("app", "not a checkpoint's name")
	source.clone().annotate("restore-from", "good").setEnv("app", "DB_PORT", "1").run().requireCold("app", "DB_PORT")
	stranger := source.clone().annotate("restore-from", "good")
	stranger.config.Metadata.Namespace = "other"
	stranger.run().requireCold("app", "no checkpoint other/good")

	mustRun(t, "cp", "-a", storeDir+"/default", storeDir+"/unlisted")
	unlisted := source.clone().annotate("restore-from", "good")
	unlisted.config.Metadata.Namespace = "unlisted"
	unlisted.run().expect("app", "'kept' in globals()", "False")

	strict := source.clone().annotate("restore-from", "absent", "on-restore-failure", "fail")
	require.NoError(t, strict.runSandbox())
	for range 2 {
		refused(t, strict.runContainer(strict.container("app")), codes.FailedPrecondition, "no checkpoint default/absent")
		strict.container("app").Metadata.Attempt++
	}
	strict = source.clone().annotate("restore-from", "broken", "on-restore-failure", "fail")
	require.NoError(t, strict.runSandbox())
	require.ErrorContains(t, strict.runContainer(strict.container("app")), "CRIU")
}

type stored struct{ Name, ID, Path string }

func awaitStored(t *testing.T, count int) (entries []stored) {
	t.Helper()
	eventually(t, func() error {
		entries = runJSON[[]stored](t, "checkpoints", "ls")
		return unless(len(entries) == count, "the store has %v", entries)
	})
	return entries
}

func awaitMetric(t *testing.T, series string, want float64) {
	t.Helper()
	eventually(t, func() error {
		value, _ := node.Metric(series)
		return unless(value == want, "%s is %v", series, value)
	})
}

func TestTwentyPodsMakeOneCheckpoint(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t)
	template.add("app", "busybox", "sh", "-c", "cat /proc/sys/kernel/random/uuid >/id; until [ -e /flag/go ]; do sleep 1; done; touch /ready; exec sleep 1000000")
	flag := t.TempDir()
	template.mount("app", flag, "/flag")
	ids := map[string]bool{}
	for range 20 {
		ids[template.clone().annotate("warm-start", "file:/ready").run().sh("app", "until [ -s /id ]; do :; done; cat /id")] = true
	}
	require.Len(t, ids, 20)
	writeFile(t, flag+"/go", "")
	awaitStored(t, 1)
	require.True(t, ids[template.clone().annotate("warm-start", "file:/ready").run().sh("app", "cat /id")])
	require.Equal(t, 1, strings.Count(n.Shim.Log()[strings.LastIndex(n.Shim.Log(), "msg=serving"):], "checkpointed pod"))
}

func TestCheckpointWhoseClonesDieIsRetiredAndCapturedAgain(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	next := func() *pod { return template.clone().annotate("warm-start", "tcp:9000").run() }
	const listen = "kept = socket.create_server(('', 9000))"
	first := next()
	first.eval("app", listen)
	// A client that comes once the pod is ready gets no further than the queue until the pod has been saved.
	eventually(t, func() error {
		return unless(strings.Contains(first.nftTables(), "bar") || len(runJSON[[]stored](t, "checkpoints", "ls")) > 0, "not barred")
	})
	first.eval("app", "served = True")
	old := awaitStored(t, 1)[0]
	for range 2 {
		clone := next()
		clone.expect("app", "'kept' in globals(), 'served' in globals()", "(True, False)")
		_, _ = clone.tryEval("app", "os._exit(3)")
	}
	awaitStored(t, 0)

	later := next()
	later.requireCold("app", "died")
	time.Sleep(10 * time.Second) // The first back-off.
	later.eval("app", listen)
	require.NotEqual(t, old.ID, awaitStored(t, 1)[0].ID)
}

func TestWorkloadThatCannotBeCheckpointedSaysWhy(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	next := func() *pod { return template.clone().annotate("warm-start", "file:/ready").run() }
	p := next()
	p.eval("app", "queue = libc.mq_open(b'/q', os.O_CREAT | os.O_RDWR, 0o600, None); open('/ready', 'w').close()")
	awaitMetric(t, `cri_shim_warm_checkpoints_total{event="capture_failed"}`, 1)
	p.requireRunning()
	next().requireCold("app", "POSIX message queue")
	leftover, _ := filepath.Glob(storeDir + "/*/*")
	require.Empty(t, leftover)
}

func TestPodWithItsDataOpenIsNotCaptured(t *testing.T) {
	allowWarmStarts(t)
	p := newPod(t, "app").annotate("warm-start", "file:/data/db")
	p.mount("app", p.volume("csi", "data"), "/data")
	p.run().eval("app", "db = open('/data/db', 'w')")
	awaitMetric(t, `cri_shim_warm_checkpoints_total{event="capture_failed"}`, 1)
	require.Contains(t, n.Shim.Tail(1), "clones could corrupt")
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

func TestStoreCommands(t *testing.T) {
	config := allowWarmStarts(t)
	p := newPod(t, "app").run()
	mustRun(t, node.Binary(), "checkpoint", p.id, "--name", "v1", config)
	_, err := command(t, node.Binary(), "checkpoint", p.id, "--name", "v1", config)
	require.ErrorContains(t, err, "exists")
	require.Regexp(t, `default +v1 +[\d.]+ MiB .* app`, mustRun(t, node.Binary(), "checkpoints", "ls"))
	require.Empty(t, runJSON[[]stored](t, "checkpoints", "ls", "-n", "other"))
	require.Contains(t, mustRun(t, node.Binary(), "checkpoints", "inspect", "default/v1"), p.config.GetMetadata().GetName())
	mustRun(t, node.Binary(), "checkpoints", "verify", "v1")

	archive := runJSON[[]string](t, "checkpoints", "export", "v1", "--output", t.TempDir())[0]
	checkpointctl := node.Tool("checkpointctl", "checkpointctl")
	require.Contains(t, mustRun(t, checkpointctl, "show", archive), p.ids["app"][:12])
	require.Contains(t, mustRun(t, checkpointctl, "inspect", "--ps-tree", "--mounts", "--stats", archive), "python3")

	flipByte(t, storeDir+"/default/v1/containers/0/checkpoint/pages-1.img")
	_, err = command(t, node.Binary(), "checkpoints", "verify", "v1")
	require.ErrorContains(t, err, "checksum")
	mustRun(t, node.Binary(), "checkpoints", "rm", "v1")
	awaitStored(t, 0)
}
