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
	"syscall"
	"testing"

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

const addNodeAddresses = `ip link add node type bridge
ip link set node up
ip address add 10.90.0.1/24 dev node
ip address add fd00:90::1/64 dev node nodad`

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
	n, err = node.Start(ctx, "2.4")
	if err != nil {
		return err
	}
	if err := writeConfigFiles(); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "sh", "-ec", addNodeAddresses).CombinedOutput(); err != nil {
		return fmt.Errorf("add the node's addresses: %w: %s", err, out)
	}
	if err := restartShimForKubelet(ctx); err != nil {
		return err
	}
	if node.InGuest() {
		kubelet = newKubelet("--pod-manifest-path", dir+"/pods")
		return errors.Join(os.Mkdir(dir+"/pods", 0o700), kubelet.Launch())
	}
	if err := startControlPlane(ctx); err != nil {
		return err
	}
	kubelet = newKubelet("--kubeconfig", dir+"/kubeconfig")
	return kubelet.Start(ctx)
}

func writeConfigFiles() error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	files := map[string]string{
		dir + "/kubeconfig":    kubeconfig,
		dir + "/kubelet.yaml":  kubeletConfig,
		dir + "/tokens":        "test,test,test,system:masters\n",
		dir + "/cri-shim.toml": "store-min-free-percent = 0",
		dir + "/key":           string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
		node.CNIConfig:         dualStack,
	}
	err = os.MkdirAll(dir, 0o700)
	for path, content := range files {
		err = errors.Join(err, os.WriteFile(path, []byte(content), 0o600))
	}
	return err
}

// restartShimForKubelet runs a copy of the binary, so that a test can replace it as an upgrade does.
func restartShimForKubelet(ctx context.Context) error {
	if out, err := exec.CommandContext(ctx, "install", node.Binary(), dir+"/cri-shim").CombinedOutput(); err != nil {
		return fmt.Errorf("copy cri-shim: %w: %s", err, out)
	}
	n.Shim.Command = []string{
		dir + "/cri-shim", "serve",
		"--cpu-pinning",
		"--max-parallel-pulls", "2",
		"--metrics-address", node.MetricsAddress,
		"--warm-start-namespace", "default",
		"--config", dir + "/cri-shim.toml",
	}
	return n.Shim.Restart(ctx, syscall.SIGTERM)
}

func newKubelet(flags ...string) *node.Daemon {
	command := []string{
		"unshare", "--mount", "--propagation", "unchanged", "sh", "-ec", withSysctls, "sh",
		node.Tool("kubernetes", "kubelet"),
		"--config", dir + "/kubelet.yaml",
		"--hostname-override", "test",
		"--node-ip", "10.90.0.1,fd00:90::1",
		"--container-runtime-endpoint", "unix://" + node.ShimSocket,
	}
	return &node.Daemon{Name: "kubelet", Command: append(command, flags...), Ready: kubectlSucceeds("wait", "--for=condition=Ready", "node/test")}
}

func startControlPlane(ctx context.Context) error {
	etcd := &node.Daemon{Name: "etcd", Command: []string{node.Tool("etcd", "etcd"), "--data-dir", dir + "/etcd", "--unsafe-no-fsync"}}
	apiserver := &node.Daemon{
		Name:  "kube-apiserver",
		Ready: kubectlSucceeds("get", "--raw", "/readyz"),
		Command: []string{
			node.Tool("kubernetes", "kube-apiserver"),
			"--etcd-servers", "http://127.0.0.1:2379",
			"--cert-dir", dir,
			"--advertise-address", "10.90.0.1",
			"--token-auth-file", dir + "/tokens",
			"--service-account-issuer", "test",
			"--service-account-key-file", dir + "/key",
			"--service-account-signing-key-file", dir + "/key",
			"--service-cluster-ip-range", "10.96.0.0/24",
			"--kubelet-preferred-address-types", "InternalIP",
			"--feature-gates", "UserNamespacesHostNetworkSupport=true",
		},
	}
	controllers := &node.Daemon{
		Name:  "kube-controller-manager",
		Ready: kubectlSucceeds("get", "serviceaccount/default", "configmap/kube-root-ca.crt"),
		Command: []string{
			node.Tool("kubernetes", "kube-controller-manager"),
			"--kubeconfig", dir + "/kubeconfig",
			"--leader-elect=false",
			"--secure-port", "0",
			"--root-ca-file", dir + "/apiserver.crt",
			"--controllers", "deployment,replicaset,statefulset,job,serviceaccount,root-ca-cert-publisher,garbagecollector",
		},
	}
	if err := etcd.Launch(); err != nil {
		return err
	}
	if err := apiserver.Start(ctx); err != nil {
		return err
	}
	return controllers.Start(ctx)
}
