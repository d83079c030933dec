//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// These tests make kubelet's calls themselves. test/cluster has the real one.

const storeDir = node.StateDir + "/checkpoints"

// allowWarmStarts returns the flag that the commands need. The test machine's disk may be nearly full.
func allowWarmStarts(t testing.TB, flags ...string) (configFlag string) {
	config := t.TempDir() + "/config.toml"
	writeFile(t, config, fmt.Sprintf("warm-start-namespace = ['default', 'other']\nstore-min-free-percent = 0\nmetrics-address = %q\n", node.MetricsAddress))
	serveWith(t, append([]string{"--config", config}, flags...)...)
	t.Cleanup(func() {
		require.NoError(t, errors.Join(os.RemoveAll(storeDir), os.RemoveAll(node.StateDir+"/templates")))
	})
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
	config := allowWarmStarts(t, "--max-volume-size=64Mi")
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

	// The backup would be over max-volume-size. Space that is allocated is no hole.
	large := source.clone().annotate("restore-from", "good")
	mustRun(t, "fallocate", "-l", "65M", large.volume("empty-dir", "work")+"/large")
	large.run().requireCold("app", "over the limit")
	source.clone().annotate("restore-from", "absent").run().requireCold("app", "no checkpoint default/absent")
	source.clone().annotate("restore-from", "../default/good").run().requireCold("app", "not a checkpoint's name")
	source.clone().annotate("restore-from", "good").setEnv("app", "DB_PORT", "1").run().requireCold("app", "DB_PORT")
	stranger := source.clone().annotate("restore-from", "good")
	stranger.config.Metadata.Namespace = "other"
	stranger.run().requireCold("app", "no checkpoint other/good")

	strict := source.clone().annotate("restore-from", "absent", "on-restore-failure", "fail")
	require.NoError(t, strict.runSandbox())
	for range 2 {
		refused(t, strict.runContainer(strict.container("app")), codes.FailedPrecondition, "no checkpoint default/absent")
		strict.container("app").Metadata.Attempt++
	}
	strict = source.clone().annotate("restore-from", "broken", "on-restore-failure", "fail")
	require.NoError(t, strict.runSandbox())
	require.ErrorContains(t, strict.runContainer(strict.container("app")), "CRIU")

	mustRun(t, node.Binary(), "checkpoints", "rm", "broken")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "broken", config)
	strict.container("app").Metadata.Attempt++
	require.NoError(t, strict.runContainer(strict.container("app")), "the checkpoint was replaced by a good one")
	require.True(t, strict.isRestored("app"))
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

func awaitCountedOnce(t *testing.T, series string) {
	t.Helper()
	eventually(t, func() error {
		value, _ := node.Metric(series)
		return unless(value == 1, "%s is %v", series, value)
	})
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

func TestLaterContainersImagesAreNotReadForTheFirst(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "a", "b").run()
	source.eval("a", "kept = 1")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)
	// Whoever decodes this image fails.
	forge(t, storeDir+"/default/v1", "containers/1/checkpoint/files.img", []byte("nonsense"))
	clone := source.clone().annotate("restore-from", "v1").run()
	require.True(t, clone.isRestored("a"))
	clone.requireCold("b", "files.img")
}

func TestDamageInALaterContainerMakesThePodWhollyCold(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "a", "b").run()
	source.eval("a", "kept = 1")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)
	flipByte(t, storeDir+"/default/v1/containers/1/checkpoint/core-1.img")
	source.clone().annotate("restore-from", "v1").run().requireCold("a", "damaged")
}
