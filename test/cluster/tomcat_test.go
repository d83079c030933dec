//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const (
	warmStart = "cri-shim/warm-start: 'http:8080/'"

	// The page shows a value that only the JVM's memory has.
	tomcatPage = `<%@ page session="false" %><%! static final Object ID = java.util.UUID.randomUUID(); %><%= ID %>`

	tomcatScript = `cd /tmp; mkdir -p logs temp webapps/ROOT; cp -r /usr/share/tomcat10/etc conf; cp /page/index.jsp webapps/ROOT; ` +
		`exec /usr/lib/jvm/default-java/bin/java -cp /usr/share/tomcat10/bin/bootstrap.jar:/usr/share/tomcat10/bin/tomcat-juli.jar ` +
		`-Dcatalina.home=/usr/share/tomcat10 -Dcatalina.base=/tmp org.apache.catalina.startup.Bootstrap start`
)

var pullTomcat = sync.OnceValue(func() error { return n.Pull(context.Background(), "tomcat") })

func deployTomcat(t testing.TB, name, annotations, more string) *deployment {
	require.NoError(t, pullTomcat())
	apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {index.jsp: '`+tomcatPage+`'}}`)
	return deploy(t, name, annotations, more+tomcatSpec(0, "configMap: {name: page}", 1))
}

func tomcatSpec(user int, page string, probePeriod int) string {
	probe := fmt.Sprintf("httpGet: {port: 8080}, periodSeconds: %d, timeoutSeconds: %d", probePeriod, 15*probePeriod)
	return fmt.Sprintf(`securityContext: {runAsUser: %d, seccompProfile: {type: RuntimeDefault}},
		volumes: [{name: tmp, emptyDir: {}}, {name: page, %s}],
		containers: [{name: tomcat, image: %q, imagePullPolicy: IfNotPresent, command: [sh, -ec, %q],
			securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false},
			volumeMounts: [{name: tmp, mountPath: /tmp}, {name: page, mountPath: /page}],
			startupProbe: {%s, failureThreshold: 1000}, readinessProbe: {%[5]s}, livenessProbe: {%[5]s}}]`, user, page, node.Image("tomcat"), tomcatScript, probe)
}

func TestWarmStartOfTomcat(t *testing.T) {
	d := deployTomcat(t, "tomcat", warmStart, "")
	first := d.addPod()
	awaitStored(t, 1)
	second := d.addPod()
	require.Equal(t, first.text, second.text, "%s", kubectl(t, "logs", second.pod))
	t.Logf("the first pod answered after %s and the second after %s", first.took, second.took)
	await(t, "2", "get", "deployment", "tomcat", field(".status.readyReplicas"))
	require.Equal(t, []string{"0", "0"}, []string{restarts(t, first.pod), restarts(t, second.pod)})
	require.Contains(t, kubectl(t, "logs", first.pod), "cri-shim: starting cold")

	inClone := func(script string) string { return kubectl(t, "exec", second.pod, "--", "sh", "-ec", script) }
	require.Contains(t, inClone("cat /dev/cri-shim.json"), `"name":"`+second.pod+`"`)
	require.Contains(t, inClone("cut -d. -f2 /var/run/secrets/kubernetes.io/serviceaccount/token | tr _- /+ | base64 -d || true"), second.pod, "the token is its own")
}

func BenchmarkWarmStartOfTomcat(b *testing.B) {
	cold, warm := deployTomcat(b, "cold", "", ""), deployTomcat(b, "warm", warmStart, "")
	captured := warm.addPod()
	awaitStored(b, 1)
	var colds, warms []time.Duration
	for range 5 {
		clone := warm.addPod()
		require.Equal(b, captured.text, clone.text)
		time.Sleep(3 * time.Second) // Neither shares the CPUs with the other's start.
		warms = append(warms, clone.took)
		colds = append(colds, cold.addPod().took)
		time.Sleep(3 * time.Second)
	}
	slices.Sort(colds)
	slices.Sort(warms)
	sooner := float64(colds[2]) / float64(warms[2])
	b.Logf("cold %v; warm %v; %.1f times sooner by the medians", colds, warms, sooner)
	require.GreaterOrEqual(b, sooner, 3.0)
}

const (
	// sharedVariable names, on the second node, the directory that has the keys and the registry's socket.
	sharedVariable  = "CRI_SHIM_TEST_SHARED"
	registryAddress = "127.0.0.1:5001"
)

// share has the node use the registry, and returns the flags for that.
func share(t *testing.T, shared string) []string {
	require.NoError(t, node.Relay(t.Context(), "tcp", registryAddress, shared+"/registry.sock"))
	flags := []string{"--checkpoint-repository", "http://" + registryAddress + "/checkpoints", "--checkpoint-keys", shared + "/keys"}
	usual := n.Shim.Command
	n.Shim.Command = slices.Concat(usual, flags)
	require.NoError(t, n.Shim.Restart(t.Context(), syscall.SIGTERM))
	t.Cleanup(func() {
		n.Shim.Command = usual
		require.NoError(t, n.Shim.Restart(context.Background(), syscall.SIGTERM))
	})
	return flags
}

func startRegistry(t *testing.T, shared string) {
	config := fmt.Sprintf("{version: 0.1, storage: {filesystem: {rootdirectory: %s/blobs}}, http: {net: unix, addr: %[1]s/registry.sock}}", shared)
	require.NoError(t, os.WriteFile(shared+"/registry.yaml", []byte(config), 0o600))
	registry := &node.Daemon{Name: "docker-registry", Command: []string{node.Tool("docker-registry", "docker-registry"), "serve", shared + "/registry.yaml"}}
	registry.Ready = func(context.Context) error {
		_, err := os.Stat(shared + "/registry.sock")
		return err
	}
	require.NoError(t, registry.Start(t.Context()))
	t.Cleanup(func() { _ = registry.Stop(syscall.SIGKILL) })
}

// The second node has an API server of its own, whose certificate would make the keys differ.
const withoutToken = "automountServiceAccountToken: false, "

func TestWarmStartOnASecondNode(t *testing.T) {
	if shared := os.Getenv(sharedVariable); shared != "" {
		share(t, shared)
		fmt.Printf("the second node says %s\n", deployTomcat(t, "shared", warmStart, withoutToken).addPod().text)
		return
	}
	shared := os.Getenv("CRI_SHIM_ISOLATED") + "/shared"
	err := shim("checkpoints", "keygen", "--checkpoint-keys", shared+"/keys")
	require.NoError(t, err)
	startRegistry(t, shared)
	flags := share(t, shared)
	first := deployTomcat(t, "shared", warmStart, withoutToken).addPod()
	require.NoError(t, node.Await(t.Context(), func(context.Context) error {
		_, err := node.Metric(`cri_shim_warm_checkpoints_total{event="pushed"}`)
		return err
	}))

	self, err := os.Executable()
	require.NoError(t, err)
	second := exec.Command(filepath.Join(filepath.Dir(node.Binary()), "isolate"), self, "-test.run", t.Name())
	second.Env = append(os.Environ(), sharedVariable+"="+shared)
	out, err := second.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "the second node says "+first.text)
	requireRefusals(t, shared, flags)
}

// requireRefusals edits the registry's own files, as someone who has taken it over could.
func requireRefusals(t *testing.T, shared string, flags []string) {
	repositories := shared + "/blobs/docker/registry/v2/repositories/checkpoints/"
	tags, _ := filepath.Glob(repositories + "default/_manifests/tags/*")
	require.Len(t, tags, 1)
	pull := func(namespace string, more ...string) error {
		return shim(slices.Concat([]string{"checkpoints", "pull", namespace + "/" + filepath.Base(tags[0]), "--state-dir", t.TempDir(), "--store-min-free-percent", "0"}, flags, more)...)
	}
	require.NoError(t, pull("default"))

	err := shim("checkpoints", "keygen", "--checkpoint-keys", shared+"/foreign")
	require.NoError(t, errors.Join(err, exec.Command("cp", "-r", repositories+"default", repositories+"other").Run()))
	require.ErrorContains(t, pull("default", "--checkpoint-keys", shared+"/foreign"), "no key in trusted.pem has signed it")
	require.ErrorContains(t, pull("other"), `it was signed as "default/`)

	part, err := exec.Command("find", shared+"/blobs", "-name", "data", "-size", "+1M").Output()
	require.NoError(t, err)
	f, err := os.OpenFile(strings.Fields(string(part))[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("tampered"), 500_000)
	require.NoError(t, errors.Join(err, f.Close()))
	require.ErrorContains(t, pull("default"), "not the one that was signed")
}
