//go:build cluster

// Package cluster tests cri-shim under a real kubelet and API server. There is no
// scheduler: pods name their node. In the guest kubelet stands alone, because the
// API server's own deadlines are too short for an emulated CPU.
package cluster

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const dir = "/var/lib/cluster"

var (
	n       *node.Node
	kubelet *node.Daemon
)

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
	"clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
	"users": [{"name": "test", "user": {"token": "test"}}],
	"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`

const kubeletConfig = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {UserNamespacesHostNetworkSupport: true, CRIListStreaming: true}
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: ""
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
imageMinimumGCAge: 1s
imageMaximumGCAge: 2s
syncFrequency: 5s
serializeImagePulls: false
registryPullQPS: 0
`

// kubelet wants these sysctls and must not set the machine's, so it alone is shown files that have them.
const withSysctls = `mount --make-private /proc
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp); echo ${setting#*=} >$file; mount --bind $file /proc/sys/${setting%=*}
done
exec "$@"`

const dualStack = `{"cniVersion": "1.0.0", "name": "dual", "plugins": [{"type": "bridge", "bridge": "cni1", "isGateway": true,
	"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.89.0.0/16"}], [{"subnet": "fd00:89::/64"}]]}}]}`

func TestMain(m *testing.M) {
	if err := start(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "start the cluster:", err)
		os.Exit(1)
	}
	code := m.Run()
	if code != 0 {
		fmt.Printf("kubelet's log ends:\n%s\ncri-shim's log ends:\n%s", kubelet.Tail(25), n.Shim.Tail(10))
	}
	os.Exit(code)
}

func start(ctx context.Context) (err error) {
	if n, err = node.Start(ctx, "2.4"); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(dir, 0o700), prepare(ctx)); err != nil {
		return err
	}
	// A copy, so that a test can replace it as an upgrade does.
	n.Shim.Command = []string{dir + "/cri-shim", "serve", "--cpu-pinning", "--max-parallel-pulls", "2", "--metrics-address", node.MetricsAddress,
		"--warm-start-namespace", "default", "--config", dir + "/cri-shim.toml"}
	if err := n.Shim.Restart(ctx, syscall.SIGTERM); err != nil {
		return err
	}
	answers := func(args ...string) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := tryKubectl(ctx, "", args...)
			return err
		}
	}
	kubelet = &node.Daemon{Name: "kubelet", Ready: answers("wait", "--for=condition=Ready", "node/test"), Command: []string{
		"unshare", "--mount", "--propagation", "unchanged", "sh", "-ec", withSysctls, "sh", node.Tool("kubernetes", "kubelet"),
		"--config", dir + "/kubelet.yaml", "--hostname-override", "test", "--node-ip", "10.90.0.1,fd00:90::1",
		"--container-runtime-endpoint", "unix://" + node.ShimSocket,
	}}
	if node.InGuest() {
		kubelet.Command = append(kubelet.Command, "--pod-manifest-path", dir+"/pods")
		return errors.Join(os.Mkdir(dir+"/pods", 0o700), kubelet.Launch())
	}
	kubelet.Command = append(kubelet.Command, "--kubeconfig", dir+"/kubeconfig")
	etcd := &node.Daemon{Name: "etcd", Command: []string{node.Tool("etcd", "etcd"), "--data-dir", dir + "/etcd", "--unsafe-no-fsync"}}
	apiserver := &node.Daemon{Name: "kube-apiserver", Ready: answers("get", "--raw", "/readyz"), Command: []string{
		node.Tool("kubernetes", "kube-apiserver"), "--etcd-servers", "http://127.0.0.1:2379", "--cert-dir", dir, "--advertise-address", "10.90.0.1",
		"--token-auth-file", dir + "/tokens", "--service-account-issuer", "test", "--service-account-key-file", dir + "/key", "--service-account-signing-key-file", dir + "/key",
		"--service-cluster-ip-range", "10.96.0.0/24", "--kubelet-preferred-address-types", "InternalIP",
		"--feature-gates", "UserNamespacesHostNetworkSupport=true",
	}}
	controllers := &node.Daemon{Name: "kube-controller-manager", Ready: answers("get", "serviceaccount/default", "configmap/kube-root-ca.crt"), Command: []string{
		node.Tool("kubernetes", "kube-controller-manager"), "--kubeconfig", dir + "/kubeconfig", "--leader-elect=false", "--secure-port", "0", "--root-ca-file", dir + "/apiserver.crt",
		"--controllers", "deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector",
	}}
	if err := etcd.Launch(); err != nil {
		return err
	}
	if err := apiserver.Start(ctx); err != nil {
		return err
	}
	return errors.Join(controllers.Start(ctx), kubelet.Start(ctx))
}

func prepare(ctx context.Context) error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	for path, content := range map[string]string{
		dir + "/kubeconfig": kubeconfig, dir + "/kubelet.yaml": kubeletConfig, dir + "/tokens": "test,test,test,system:masters\n", node.CNIConfig: dualStack,
		dir + "/cri-shim.toml": "store-min-free-percent = 0",
		dir + "/key":           string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	} {
		err = errors.Join(err, os.WriteFile(path, []byte(content), 0o600))
	}
	const script = `cp "$0" ` + dir + `/cri-shim; ip link add node type bridge; ip link set node up
		ip address add 10.90.0.1/24 dev node; ip address add fd00:90::1/64 dev node nodad`
	if out, runErr := exec.CommandContext(ctx, "sh", "-ec", script, node.Binary()).CombinedOutput(); runErr != nil {
		return fmt.Errorf("%w: %s", runErr, out)
	}
	return err
}

func kubectlCommand(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, node.Tool("kubernetes", "kubectl"), append([]string{"--kubeconfig", dir + "/kubeconfig", "--cache-dir", dir + "/cache"}, args...)...)
}

func tryKubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := kubectlCommand(ctx, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %q: %w: %s", args, err, stderr.String())
	}
	return strings.TrimSpace(string(out)), err
}

func kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := tryKubectl(t.Context(), "", args...)
	require.NoError(t, err)
	return out
}

// await repeats a kubectl command until its output has the wanted text.
func await(t testing.TB, want string, args ...string) {
	t.Helper()
	var out string
	var err error
	for deadline := time.Now().Add(2 * node.Patience()); time.Now().Before(deadline); time.Sleep(time.Second) {
		if out, err = tryKubectl(t.Context(), "", args...); strings.Contains(out, want) {
			return
		}
	}
	events, _ := tryKubectl(t.Context(), "", "get", "events", "--field-selector", "type=Warning")
	require.FailNow(t, "it never came", "kubectl %q gave %q, not %q: %v\n%s", args, out, want, err, events)
}

func field(path string) string { return "--output=jsonpath={" + path + "}" }

// create makes a pod from the lines of its spec. BUSYBOX stands for the image, and IDLE for that and a command.
func create(t *testing.T, name, spec string) {
	t.Helper()
	spec = strings.NewReplacer("IDLE", "image: "+node.Image("busybox")+", command: [sleep, inf]", "BUSYBOX", node.Image("busybox")).Replace(spec)
	_, err := tryKubectl(t.Context(), fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: test, terminationGracePeriodSeconds: 1, %s}}", name, spec), "create", "-f", "-")
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := tryKubectl(context.Background(), "", "delete", "--ignore-not-found", "pod", name)
		require.NoError(t, err)
	})
}

func run(t *testing.T, name, spec string) {
	t.Helper()
	create(t, name, spec)
	await(t, "True", "get", "pod", name, field(`.status.conditions[?(@.type=="Ready")].status`))
}

func metric(t testing.TB, series string) float64 {
	t.Helper()
	value, err := node.Metric(series)
	require.NoError(t, err)
	return value
}

func succeeded(method string) string {
	return `cri_shim_calls_total{code="OK",method="` + method + `"}`
}
