//go:build e2e && bench

package e2e

import (
	"fmt"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

func reportMemory(b *testing.B, when string) {
	fmt.Printf("\nresident memory %s: %.1f MiB, where the target is under 40\n", when, float64(residentBytes(b, n.Shim.Pid()))/(1<<20))
}

// perCall returns a measure of the mean time of a call, among a number of callers.
func perCall(b *testing.B, callers, calls int, call func() error) func() time.Duration {
	return func() time.Duration {
		var group sync.WaitGroup
		return timeOf(func() {
			for range callers {
				group.Go(func() {
					for range calls {
						if err := call(); err != nil {
							b.Error(err)
						}
					}
				})
			}
			group.Wait()
		}) / time.Duration(calls)
	}
}

// leanCall does not decode the reply. That time would be on both sides, and would flatter the ratio.
func leanCall(b *testing.B, client *runtime.Client, method string, request proto.Message) func() error {
	return func() error { return client.Conn.Invoke(b.Context(), method, request, new(emptypb.Empty)) }
}

// createContainers gives them the labels and annotations that kubelet would.
func (p *pod) createContainers(count int) {
	for i := range count {
		name := fmt.Sprint("container-", i)
		config := node.ContainerConfig(name, "busybox")
		config.Labels = map[string]string{
			"io.kubernetes.container.name": name, "io.kubernetes.pod.name": "frontend-7c9f8d6b54-x2x9z",
			"io.kubernetes.pod.namespace": "default", "io.kubernetes.pod.uid": "0b8c7f0e-6a55-4b8e-9f0a-3f1d2c4b5a69",
		}
		config.Annotations = map[string]string{
			"io.kubernetes.container.hash": "5f3c1a2b", "io.kubernetes.container.restartCount": "0", "io.kubernetes.pod.terminationGracePeriod": "30",
			"io.kubernetes.container.terminationMessagePath": "/dev/termination-log", "io.kubernetes.container.terminationMessagePolicy": "File",
		}
		created, err := n.CreateContainer(ctx(p.t), &cri.CreateContainerRequest{PodSandboxId: p.id, SandboxConfig: p.config, Config: config})
		require.NoError(p.t, err)
		p.ids[name] = created.GetContainerId()
	}
}

func BenchmarkIdleMemory(b *testing.B) { reportMemory(b, "when idle") }

func BenchmarkSmallCall(b *testing.B) {
	p := idlePod(b).run()
	socket := b.TempDir() + "/relay"
	socat := exec.CommandContext(b.Context(), "socat", "-b65536", "UNIX-LISTEN:"+socket, "UNIX-CONNECT:"+node.ContainerdSocket)
	require.NoError(b, socat.Start())
	relay, err := runtime.Dial(socket)
	require.NoError(b, err)
	defer relay.Close()
	status := func(client *runtime.Client) func() error {
		return leanCall(b, client, cri.RuntimeService_ContainerStatus_FullMethodName, &cri.ContainerStatusRequest{ContainerId: p.ids["app"]})
	}
	eventually(b, status(relay))
	s := interleave(101, perCall(b, 1, 40, status(n.Client)), perCall(b, 1, 40, status(relay)))
	report(b, "`ContainerStatus`, one caller", s[0], "socat", s[1], 1.5)
	s = interleave(41, perCall(b, 64, 5, status(n.Client)), perCall(b, 64, 5, status(relay)))
	report(b, "`ContainerStatus`, 64 callers", s[0], "socat", s[1], 1.5)
}

func BenchmarkPodStart(b *testing.B) {
	start := func(client *runtime.Client) func() time.Duration {
		return func() time.Duration {
			p := idlePod(b)
			defer p.remove()
			return timeOf(func() {
				sandbox, err := client.RunPodSandbox(ctx(b), &cri.RunPodSandboxRequest{Config: p.config})
				require.NoError(b, err)
				p.id = sandbox.GetPodSandboxId()
				_, err = node.RunContainer(ctx(b), client, p.id, p.config, p.container("app"))
				require.NoError(b, err)
			})
		}
	}
	s := interleave(201, start(n.Client), start(n.Direct))
	report(b, "Pod start to running", s[0], "containerd", s[1], 1.03)
}

func BenchmarkList(b *testing.B) {
	const perPod = 22
	made := 0
	list := func(client *runtime.Client) func() error {
		return leanCall(b, client, cri.RuntimeService_ListContainers_FullMethodName, &cri.ListContainersRequest{})
	}
	for _, count := range []int{110, 1100} {
		for made < count {
			p := newPod(b)
			require.NoError(b, p.runSandbox())
			p.createContainers(perPod)
			made += perPod
		}
		s := interleave(41, perCall(b, 1, 3300/count, list(n.Client)), perCall(b, 1, 3300/count, list(n.Direct)))
		report(b, fmt.Sprintf("`ListContainers`, %d containers", count), s[0], "containerd", s[1], 1.35)
	}
	reportMemory(b, "after the calls")
}
