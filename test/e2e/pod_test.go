//go:build e2e

package e2e

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

//go:embed agent.py
var agentSource string

var serial atomic.Int32

// newPort is unique, since pods on the host network share their ports.
func newPort() int { return 7000 + int(serial.Add(1)) }

// pod is a pod's configuration and, once it exists, its IDs. It is removed with the test.
type pod struct {
	t          testing.TB
	config     *cri.PodSandboxConfig
	containers []*cri.ContainerConfig
	handler    string
	options    map[string]string

	id  string
	ids map[string]string
	ip  string
}

// newPod describes a pod with an agent for each name.
func newPod(t testing.TB, agents ...string) *pod {
	p := &pod{t: t, config: node.PodConfig(fmt.Sprintf("pod-%d", serial.Add(1))), ids: map[string]string{}}
	for _, name := range agents {
		p.add(name, "python", "python3", "-u", "-c", agentSource, strconv.Itoa(newPort()))
	}
	return p
}

// idlePod describes the smallest pod, with the container "app".
func idlePod(t testing.TB) *pod {
	p := newPod(t)
	p.add("app", "busybox", "sleep", "1000000")
	return p
}

func (p *pod) add(name, image string, command ...string) *cri.ContainerConfig {
	pull(p.t, image)
	p.containers = append(p.containers, node.ContainerConfig(name, image, command...))
	return p.container(name)
}

func (p *pod) container(name string) *cri.ContainerConfig {
	return p.containers[slices.IndexFunc(p.containers, func(c *cri.ContainerConfig) bool { return c.GetMetadata().GetName() == name })]
}

func (p *pod) security(name string) *cri.LinuxContainerSecurityContext {
	return p.container(name).GetLinux().GetSecurityContext()
}

// namespaces edits the namespace options of the pod and of each container.
func (p *pod) namespaces(edit func(*cri.NamespaceOption)) *pod {
	edit(p.config.Linux.SecurityContext.NamespaceOptions)
	for _, c := range p.containers {
		edit(c.Linux.SecurityContext.NamespaceOptions)
	}
	return p
}

func (p *pod) onHostNetwork() *pod {
	p.config.Hostname = ""
	return p.namespaces(func(o *cri.NamespaceOption) { o.Network = cri.NamespaceMode_NODE })
}

// volume returns the directory that kubelet would make for a volume.
func (p *pod) volume(kind, name string) string {
	dir := filepath.Join("/var/lib/kubelet/pods", p.config.GetMetadata().GetUid(), "volumes", "kubernetes.io~"+kind, name)
	require.NoError(p.t, errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777)))
	return dir
}

func (p *pod) mount(container, hostPath, path string) *cri.Mount {
	m := &cri.Mount{HostPath: hostPath, ContainerPath: path}
	p.container(container).Mounts = append(p.container(container).Mounts, m)
	return m
}

// clone describes a new pod like this one, with its own name and volumes.
func (p *pod) clone() *pod { return p.cloneFor(p.t) }

func (p *pod) cloneFor(t testing.TB) *pod {
	c := newPod(t)
	c.handler, c.config.Linux.SecurityContext = p.handler, proto.CloneOf(p.config.GetLinux().GetSecurityContext())
	if p.config.GetHostname() == "" {
		c.config.Hostname = ""
	}
	for _, container := range p.containers {
		container = proto.CloneOf(container)
		for _, m := range container.GetMounts() {
			if path := strings.Replace(m.HostPath, p.config.GetMetadata().GetUid(), c.config.GetMetadata().GetUid(), 1); path != m.HostPath {
				require.NoError(t, errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o777)))
				m.HostPath = path
			}
		}
		c.containers = append(c.containers, container)
	}
	return c
}

func (p *pod) adopt(id string) {
	p.id = id
	p.t.Cleanup(p.remove)
	p.ip = cmp.Or(p.status().GetNetwork().GetIp(), "127.0.0.1")
}

func (p *pod) runSandbox() error {
	resp, err := n.RunPodSandbox(ctx(p.t), &cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: p.handler})
	if err == nil {
		p.adopt(resp.GetPodSandboxId())
	}
	return err
}

func (p *pod) runContainer(c *cri.ContainerConfig) (err error) {
	p.ids[c.GetMetadata().GetName()], err = node.RunContainer(ctx(p.t), n, p.id, p.config, c)
	return err
}

// run starts the pod cold, and waits for its agents.
func (p *pod) run() *pod {
	p.t.Helper()
	require.NoError(p.t, p.runSandbox())
	for _, c := range p.containers {
		require.NoError(p.t, p.runContainer(c))
	}
	for _, c := range p.containers {
		if slices.Contains(c.GetCommand(), agentSource) {
			eventually(p.t, func() error {
				_, err := p.tryEval(c.GetMetadata().GetName(), "1")
				return err
			})
		}
	}
	return p
}

func (p *pod) remove() {
	if p.t.Failed() {
		for name, id := range p.ids {
			if lines, _ := n.LogLines(ctx(p.t), id); len(lines) > 0 {
				p.t.Logf("the log of %s ends: %q", name, lines[max(0, len(lines)-5):])
			}
		}
	}
	_, err := n.RemovePodSandbox(ctx(p.t), &cri.RemovePodSandboxRequest{PodSandboxId: p.id})
	require.NoError(p.t, err)
}

func (p *pod) status() *cri.PodSandboxStatus {
	p.t.Helper()
	resp, err := n.PodSandboxStatus(ctx(p.t), &cri.PodSandboxStatusRequest{PodSandboxId: p.id})
	require.NoError(p.t, err)
	return resp.GetStatus()
}

func (p *pod) statusOf(container string) *cri.ContainerStatus {
	p.t.Helper()
	resp, err := n.ContainerStatus(ctx(p.t), &cri.ContainerStatusRequest{ContainerId: p.ids[container]})
	require.NoError(p.t, err)
	return resp.GetStatus()
}

func (p *pod) awaitExit(container string) int32 {
	p.t.Helper()
	eventually(p.t, func() error {
		return unless(p.statusOf(container).GetState() == cri.ContainerState_CONTAINER_EXITED, "it still runs")
	})
	return p.statusOf(container).GetExitCode()
}

func (p *pod) awaitLog(container, line string) {
	p.t.Helper()
	eventually(p.t, func() error {
		lines, err := n.LogLines(ctx(p.t), p.ids[container])
		return errors.Join(err, unless(slices.Contains(lines, line), "the log has %q", lines))
	})
}

func (p *pod) sh(container, script string) string {
	p.t.Helper()
	out, err := n.Output(ctx(p.t), p.ids[container], "sh", "-ec", script)
	require.NoError(p.t, err)
	return out
}

func (p *pod) agentPort(container string) string {
	command := p.container(container).GetCommand()
	return command[len(command)-1]
}

func (p *pod) dial(port string) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(p.ip, port), node.WaitTimeout())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), conn.SetDeadline(time.Now().Add(node.WaitTimeout()))
}

func (p *pod) tryEval(container, code string) (string, error) {
	conn, err := p.dial(p.agentPort(container))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, code+"\x00"); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	value, ok := strings.CutPrefix(string(reply), "ok ")
	return value, errors.Join(err, unless(ok, "the agent answered %q", reply))
}

// eval runs Python in a container's agent.
func (p *pod) eval(container, format string, args ...any) string {
	p.t.Helper()
	if len(args) > 0 {
		format = fmt.Sprintf(format, args...)
	}
	value, err := p.tryEval(container, format)
	require.NoError(p.t, err)
	return value
}

// expect asserts the value of a Python expression.
func (p *pod) expect(container, code, want string) {
	p.t.Helper()
	value, err := p.tryEval(container, code)
	require.NoError(p.t, err, code)
	require.Equal(p.t, want, value, code)
}

// await waits for a Python expression to be true.
func (p *pod) await(container, code string) {
	p.t.Helper()
	eventually(p.t, func() error {
		value, err := p.tryEval(container, code)
		return errors.Join(err, unless(value == "True", "%s is %s", code, value))
	})
}
