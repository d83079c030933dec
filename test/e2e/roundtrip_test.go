//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func TestRestoredContainerIsOrdinary(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	sum := source.eval("app", "heap = os.urandom(8 << 20); zlib.crc32(heap)")
	source.eval("app", "background(lambda: (print('tick'), time.sleep(0.05)))")
	dir := source.checkpoint()
	source.expect("app", "zlib.crc32(heap)", sum)
	source.remove()

	clone := source.clone().prepare(dir)
	require.Equal(t, cri.ContainerState_CONTAINER_CREATED, clone.statusOf("app").GetState())
	require.NoFileExists(t, clone.statusOf("app").GetLogPath())
	_, err := clone.dial(clone.agentPort("app"))
	require.ErrorIs(t, err, syscall.ECONNREFUSED, "nothing runs before the start")

	clone.start("app")
	clone.expect("app", "zlib.crc32(heap)", sum)
	clone.awaitLog("app", "tick")
	require.Equal(t, "Seccomp:\t2\nSeccomp:\t2", clone.sh("app", "grep -h Seccomp: /proc/1/task/*/status"))
	stats, err := n.ContainerStats(ctx(t), &cri.ContainerStatsRequest{ContainerId: clone.ids["app"]})
	require.NoError(t, err)
	require.Greater(t, stats.GetStats().GetMemory().GetWorkingSetBytes().GetValue(), uint64(8<<20))
	_, err = n.UpdateContainerResources(ctx(t), &cri.UpdateContainerResourcesRequest{
		ContainerId: clone.ids["app"], Linux: &cri.LinuxContainerResources{MemoryLimitInBytes: 200 << 20},
	})
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(200<<20), clone.sh("app", readMemoryLimit))
	_, err = n.StopContainer(ctx(t), &cri.StopContainerRequest{ContainerId: clone.ids["app"]})
	require.NoError(t, err)
	require.EqualValues(t, 137, clone.awaitExit("app"))
}

const readMemoryLimit = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"

func TestWritableLayerComesBack(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.sh("app", `
		mkdir -p '/data/odd name'; cd /data; echo one >'odd name/file'; chown 1000:2000 'odd name/file'; chmod 4750 'odd name/file'
		ln 'odd name/file' hard; ln -s /etc/shadow soft; mkfifo pipe; touch -d '2001-02-03 04:05:06' hard
		rm /etc/issue; rm -r /usr/share/base-files; rm -r /usr/share/common-licenses; mkdir /usr/share/common-licenses; echo new >/usr/share/common-licenses/only
		ln hard /usr/share/common-licenses/link; chmod 600 /etc/debian_version; mv /usr/share/python3 /usr/share/moved`)
	source.eval("app", "os.setxattr('/data/hard', 'user.colour', b'\\x00red'); os.setxattr('/data', 'user.dir', b'yes')")
	const describe = `cd /; find data etc/issue* etc/debian_version usr/share -print0 | sort -z | xargs -0 stat -c '%N %F %a %u:%g'; stat -c '%h %y' data/hard; cat data/hard etc/debian_version`
	before := source.sh("app", describe)

	clone := source.roundTrip()
	require.Equal(t, before, clone.sh("app", describe))
	clone.expect("app", "os.getxattr('/data/odd name/file', 'user.colour'), os.getxattr('/data', 'user.dir')", `(b'\x00red', b'yes')`)
	clone.expect("app", "[os.path.samefile('/data/hard', name) for name in ('/data/odd name/file', '/usr/share/common-licenses/link')]", "[True, True]")
}

func TestContainerThatExitsAtOnceReportsItsCode(t *testing.T) {
	t.Parallel()
	source := newPod(t)
	source.add("app", "busybox", "sh", "-c", `echo up; until [ -e /flag/go ]; do :; done; exit 42`)
	source.mount("app", source.volume("configmap", "flag"), "/flag")
	source.run().awaitLog("app", "up")
	dir := source.checkpoint()
	source.remove()

	clone := source.clone()
	writeFile(t, clone.volume("configmap", "flag")+"/go", "")
	require.EqualValues(t, 42, clone.restore(dir).awaitExit("app"))
}

func snapshot(t *testing.T, dir string) string {
	return mustRun(t, "find", dir, "-printf", "%p %s %m %n %C@\n")
}

func TestOneCheckpointRestoresManyTimesAtOnce(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", "value = 1")
	dir := source.checkpoint()
	before := snapshot(t, dir)
	require.Empty(t, mustRun(t, "find", dir, "-mindepth", "1", "-perm", "/077"), "the files are root-only")

	clones := []*pod{source.clone(), source.clone(), source.clone()}
	var group errgroup.Group
	for _, clone := range clones {
		group.Go(func() error { return errors.Join(clone.tryPrepare(dir), clone.tryStart("app")) })
	}
	require.NoError(t, group.Wait())
	for _, clone := range clones {
		clone.expect("app", "value += 1; value", "2")
		clone.expect("app", "socket.gethostname()", clone.config.GetHostname())
	}
	require.Equal(t, before, snapshot(t, dir), "a restore does not modify the checkpoint")
}

func TestCloneCanBeCheckpointedAgain(t *testing.T) {
	t.Parallel()
	p := newPod(t, "app").run()
	p.eval("app", "generation = 0")
	for range 2 {
		p.eval("app", "generation += 1; open('/generation-%d' % generation, 'w').close()")
		p = p.roundTrip()
	}
	p.expect("app", "generation, os.path.exists('/generation-1'), os.path.exists('/generation-2')", "(2, True, True)")
	p.eval("app", "print('still logging')")
	p.awaitLog("app", "still logging")

	archive := filepath.Join(t.TempDir(), "container.tar")
	_, err := n.CheckpointContainer(ctx(t), &cri.CheckpointContainerRequest{ContainerId: p.ids["app"], Location: archive})
	require.NoError(t, err)
	require.Contains(t, mustRun(t, "tar", "-tf", archive), "checkpoint/inventory.img")
}

// watchEvents returns a function that waits for an event about a container.
func watchEvents(t *testing.T) func(id string, kind cri.ContainerEventType) *cri.ContainerEventResponse {
	stream, err := n.GetContainerEvents(ctx(t), &cri.GetEventsRequest{})
	require.NoError(t, err)
	events := make(chan *cri.ContainerEventResponse, 10000)
	go func() {
		defer close(events)
		for len(events) < cap(events) {
			event, err := stream.Recv()
			if err != nil {
				return
			}
			events <- event
		}
	}()
	return func(id string, kind cri.ContainerEventType) *cri.ContainerEventResponse {
		t.Helper()
		for event := range events {
			if event.GetContainerId() == id && event.GetContainerEventType() == kind {
				return event
			}
		}
		require.FailNow(t, "no event", "%s", kind)
		return nil
	}
}

func TestRestoreOutlivesRestartsOfBothDaemons(t *testing.T) {
	source := newPod(t, "app").run()
	source.eval("app", "signal.signal(signal.SIGTERM, lambda *_: os._exit(7))")
	clone := source.clone().prepare(source.checkpoint())
	restart(t, n.Containerd, syscall.SIGKILL)
	restart(t, n.Shim, syscall.SIGKILL)
	clone.start("app")
	restart(t, n.Containerd, syscall.SIGTERM)
	restart(t, n.Shim, syscall.SIGTERM)

	awaitEvent := watchEvents(t)
	clone.requireRunning()
	_, err := n.StopContainer(ctx(t), &cri.StopContainerRequest{ContainerId: clone.ids["app"], Timeout: 600})
	require.NoError(t, err)
	require.EqualValues(t, 7, clone.awaitExit("app"))
	event := awaitEvent(clone.ids["app"], cri.ContainerEventType_CONTAINER_STOPPED_EVENT)
	require.NotContains(t, event.String(), "cri-shim")

	clone.remove()
	require.Empty(t, leftoverState())
}

func TestCallersNeverSeeATwin(t *testing.T) {
	t.Parallel()
	for _, handler := range []string{"", "second"} {
		source := idlePod(t)
		source.handler = handler
		clone := source.run().roundTrip()
		require.Equal(t, handler, clone.status().GetRuntimeHandler())
		require.Empty(t, clone.status().GetAnnotations())

		filter := &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{Id: clone.id}}
		listed, err := n.ListPodSandbox(ctx(t), filter)
		require.NoError(t, err)
		require.Equal(t, handler, listed.GetItems()[0].GetRuntimeHandler())
		direct, err := n.Direct.ListPodSandbox(ctx(t), filter)
		require.NoError(t, err)
		twin := direct.GetItems()[0].GetRuntimeHandler()
		require.NotEqual(t, handler, twin)

		verbose, err := n.PodSandboxStatus(ctx(t), &cri.PodSandboxStatusRequest{PodSandboxId: clone.id, Verbose: true})
		require.NoError(t, err)
		require.NotContains(t, verbose.String(), twin)
		nodeStatus, err := n.Status(ctx(t), &cri.StatusRequest{Verbose: true})
		require.NoError(t, err)
		require.NotContains(t, nodeStatus.String(), twin)

		intruder := idlePod(t)
		intruder.handler = twin
		refused(t, intruder.runSandbox(), codes.InvalidArgument, "reserved")
	}
}

func TestMissingPartsAreExplainedAndForwardingWorks(t *testing.T) {
	source := idlePod(t).run()
	dir := source.checkpoint()
	check := func(t *testing.T, words ...string) {
		idlePod(t).run().refusesCheckpoint(codes.FailedPrecondition, words...)
		source.cloneFor(t).refusesRestore(dir, codes.FailedPrecondition, words...)
	}
	for name, c := range map[string]struct{ dropIn, word string }{
		"no drop-in":    {dropIn: "version = 3\n", word: "has not loaded"},
		"stale drop-in": {dropIn: strings.ReplaceAll(readFile(t, node.DropIn), "org.criu.*", "old.*"), word: "stale"},
	} {
		t.Run(name, func(t *testing.T) {
			writeFile(t, node.DropIn, c.dropIn)
			defer func() {
				require.NoError(t, n.WriteDropIn(ctx(t)))
				restart(t, n.Containerd, syscall.SIGTERM)
			}()
			restart(t, n.Containerd, syscall.SIGTERM)
			p := idlePod(t)
			p.handler = "second"
			p.run().refusesCheckpoint(codes.FailedPrecondition, c.word, "cri-shim containerd-config")
			p.clone().refusesRestore(dir, codes.FailedPrecondition, c.word, "cri-shim containerd-config")
			out, err := command(t, node.Binary(), "doctor")
			require.Error(t, err)
			require.Contains(t, out, "no   checkpoint and restore: see drop-in")
		})
	}
	t.Run("no CRIU", func(t *testing.T) {
		serveWithEnv(t, "PATH="+node.RuncDir())
		check(t, "install the criu package")
	})
	t.Run("old CRIU", func(t *testing.T) {
		reply, err := proto.Marshal(&rpc.CriuResp{
			Type:    rpc.CriuReqType_VERSION.Enum(),
			Success: proto.Bool(true),
			Version: &rpc.CriuVersion{MajorNumber: proto.Int32(3), MinorNumber: proto.Int32(17)},
		})
		require.NoError(t, err)
		replyPath := filepath.Join(t.TempDir(), "reply")
		writeFile(t, replyPath, string(reply))
		serveWithEnv(t, "PATH="+pathWithScript(t, "criu", "head -c 1 <&$2; cat "+replyPath+" >&$2"))
		check(t, "CRIU 3.17.0 is too old")
	})
	t.Run("old runc", func(t *testing.T) {
		// runc 1.1 has three modes for cgroups, and cri-shim needs the fourth.
		serveWithEnv(t, "PATH="+pathWithScript(t, "runc", node.RuncDir()+`/runc "$@" | sed 's/|ignore//'`))
		check(t, "install runc 1.2 or later")
	})
}

// serveWithEnv runs cri-shim with more environment variables for the rest of the test.
func serveWithEnv(t *testing.T, env ...string) {
	usual := n.Shim.Env
	n.Shim.Env = slices.Concat(usual, env)
	t.Cleanup(func() {
		n.Shim.Env = usual
		restart(t, n.Shim, syscall.SIGTERM)
	})
	restart(t, n.Shim, syscall.SIGTERM)
}

func TestCheckpointLoadsNoCRIUPlugin(t *testing.T) {
	// The real plugin acts only on a node with a GPU. This one fails any dump that loads it.
	plugins := t.TempDir()
	writeFile(t, plugins+"/cuda_plugin.so", "not a library")
	serveWithEnv(t, "CRIU_LIBS_DIR="+plugins)
	source := newPod(t, "app").run()
	source.eval("app", "value = 1")
	source.roundTrip().expect("app", "value", "1")
}

// runc 1.2 has no flags for the two options of CRIU's that this needs, and later versions override them without.
func TestUnacceptedConnectionAndUnlinkedNameAreSaved(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", "listener = socket.create_server(('127.0.0.1', 0)); unaccepted = socket.create_connection(listener.getsockname())")
	source.eval("app", "kept = open('/first', 'w+'); kept.write('data'); kept.flush(); os.link('/first', '/second'); os.unlink('/first')")
	clone := source.roundTrip()
	clone.expect("app", "os.pread(kept.fileno(), 9, 0), os.path.sameopenfile(kept.fileno(), os.open('/second', 0))", "(b'data', True)")
}
