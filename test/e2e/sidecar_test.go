//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/mesh"
)

// runMeshed runs a pod as Istio's injector shapes it: an init container that redirects its traffic, a proxy with its own
// user, variables and volumes, and then the program, which is ready once it listens on port 9000.
func (q redisQueue) runMeshed(t *testing.T, workload, program, mayDiffer string) *pod {
	p := q.worker(t, workload, program).annotate("may-differ", mayDiffer)
	app := p.container("app")
	p.mount("app", p.volume("empty-dir", "cache"), "/cache")

	redirect := p.add("istio-init", "mesh", "sh", "-ec", mesh.Redirect)
	p.security("istio-init").Capabilities = &cri.Capability{AddCapabilities: []string{"NET_ADMIN", "NET_RAW"}}
	proxy := p.add("istio-proxy", "mesh", "sh", "-ec", mesh.Proxy)
	p.security("istio-proxy").RunAsUser = &cri.Int64Value{Value: mesh.User}
	p.setEnv("istio-proxy", "POD_NAME", p.config.GetMetadata().GetName(), "POD_UID", p.config.GetMetadata().GetUid(), "CONTROL_PLANE", q.ip+":6379", "APP_PORT", "9000")
	podInfo := p.volume("downward-api", "istio-podinfo")
	writeFile(t, podInfo+"/annotations", p.config.GetMetadata().GetUid())
	p.mount("istio-proxy", podInfo, "/etc/istio/pod").Readonly = true

	require.NoError(t, errors.Join(p.runSandbox(), p.runContainer(redirect)))
	require.Zero(t, p.awaitExit("istio-init"))
	require.NoError(t, p.runContainer(proxy))
	p.sh("istio-proxy", "until wget -q -O /dev/null http://127.0.0.1:15021; do sleep 0.05; done")
	require.NoError(t, p.runContainer(app))
	return p
}

func TestMeshedPodStartsWarmBesideItsOwnProxy(t *testing.T) {
	allowWarmStarts(t, "--max-parallel-checkpoints", "8")
	q := startQueue(t)
	const (
		talksToItself = "own = socket.create_server(('', 9001)); socket.create_connection(('127.0.0.1', 9001)); "
		talks         = "queue.set('a key that is long enough for this to count as a request, were it not answered', 1); ready()"
		declared      = "connection:6379"
	)
	// The proxy never stops talking to its control plane, and is scraped.
	plain := q.runMeshed(t, "plain", talksToItself+"import os\nwhile not os.path.exists('/cache/scraped'): time.sleep(0.05)\nready()", "")
	q.sh("app", fmt.Sprintf("wget -q -O /dev/null http://%s:15021", plain.ip))
	writeFile(t, plain.volume("empty-dir", "cache")+"/scraped", "")

	visited := q.runMeshed(t, "visited", "early = socket.create_server(('', 9002)); print('listening'); early.accept(); ready()", "")
	visited.awaitLog("app", "listening")
	q.sh("app", fmt.Sprintf("echo hello | nc -w 1 %s 9002 || true", visited.ip))

	atRest := q.runMeshed(t, "at rest", talks, declared)
	for pattern, p := range map[string]*pod{
		`it has talked to ` + q.ip + `:6379.* "connection:6379"$`: q.runMeshed(t, "undeclared", talks, ""),
		`it has talked to 127.0.0.1:15021`:                        q.runMeshed(t, "asks", "socket.create_connection(('127.0.0.1', 15021)); ready()", ""),
		"were not quiet":                                          q.runMeshed(t, "polls", "queue.ping(); ready()\nwhile True: queue.lpop('jobs'); time.sleep(0.2)", declared),
		"a client at " + q.ip + " reached its port 9002":          visited,
	} {
		message, _ := p.awaitFindings()
		require.Regexp(t, pattern, message)
	}
	plain.awaitCaptured()
	atRest.awaitCaptured()

	clone := q.runMeshed(t, "at rest", talks, declared)
	clone.awaitSaid("app", "restored from")
	require.Empty(t, clone.saidByShim("istio-proxy"))
	require.Equal(t, clone.config.GetMetadata().GetName(), q.sh("app", fmt.Sprintf("wget -q -O - http://%s:15021", clone.ip)))
	require.Contains(t, clone.sh("app", fmt.Sprintf("echo ping | nc -w 1 %s 6379", q.ip)), "PONG")
	require.Contains(t, clone.crash(), "restored from")
}

func TestContainerThatStartsColdCountsAsOutside(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app", "agent")
	shared := template.volume("empty-dir", "shared")
	template.mount("app", shared, "/shared")
	template.mount("agent", shared, "/shared")
	next := func(workload, mayDiffer string) *pod {
		p := automaticPod(template, workload).annotate("start-cold", "agent", "may-differ", mayDiffer)
		secret := p.volume("secret", "agent-token")
		writeFile(t, secret+"/token", p.config.GetMetadata().GetUid())
		p.mount("agent", secret, "/token")
		return p.setEnv("agent", "POD_UID", p.config.GetMetadata().GetUid()).run()
	}
	takeFromAgent := func(p *pod) *pod {
		p.eval("agent", "mine = 1; server = socket.create_server(('', 8200)); open('/shared/lease', 'w').write('of the source')")
		p.eval("app", "socket.create_connection(('127.0.0.1', 8200)).close(); log = open('/shared/app.log', 'w'); "+listenOn9000)
		return p
	}
	message, paste := takeFromAgent(next("", "")).awaitFindings()
	require.Contains(t, message, `container "agent" starts cold and may have written "lease"`)
	require.Equal(t, []string{"connection:8200", "volume:shared"}, paste)

	takeFromAgent(next("", strings.Join(paste, ","))).awaitCaptured()
	clone := next("", strings.Join(paste, ","))
	clone.expect("app", "log.write('!'), os.listdir('/shared')", "(1, ['app.log'])")
	clone.expect("agent", "'mine' in globals()", "False")
}

func TestTalkWithASidecarOffTheNetworkIsAFinding(t *testing.T) {
	allowWarmStarts(t)
	for name, c := range map[string]struct{ agent, app, entry string }{
		"a closed file in shared memory": {"open('/dev/shm/lease', 'w').write('1')", "lease = open('/dev/shm/lease').read()", "volume:/dev/shm"},
		"a file that both write":         {"open('/dev/shm/ring', 'w').write('1')", "ring = open('/dev/shm/ring', 'r+')", "volume:/dev/shm"},
		"a closed abstract socket": {
			"server = socket.socket(socket.AF_UNIX); server.bind(chr(0) + 'agent'); server.listen()",
			"s = socket.socket(socket.AF_UNIX); s.connect(chr(0) + 'agent'); s.close()", "connection:abstract",
		},
	} {
		t.Run(name, func(t *testing.T) {
			template := newPod(t, "app", "agent")
			next := func(mayDiffer string) *pod {
				return automaticPod(template, "").annotate("start-cold", "agent", "may-differ", mayDiffer).run()
			}
			talk := func(p *pod) *pod {
				p.eval("agent", c.agent)
				p.eval("app", c.app+"; mine = 1; "+listenOn9000)
				return p
			}
			_, paste := talk(next("")).awaitFindings()
			require.Equal(t, []string{c.entry}, paste)
			talk(next(c.entry)).awaitCaptured()
			next(c.entry).expect("app", "mine", "1")
		})
	}
}

func TestCloneNeverReportsAsItsSource(t *testing.T) {
	allowWarmStarts(t)
	p := automaticPod(newPod(t, "app"), "").annotate("may-differ", "OTEL_RESOURCE_ATTRIBUTES,OTEL_RESOURCE_ATTRIBUTES_POD_UID")
	uid := p.config.GetMetadata().GetUid()
	p.setEnv("app", "OTEL_RESOURCE_ATTRIBUTES_POD_UID", uid, "OTEL_RESOURCE_ATTRIBUTES", "k8s.namespace.name=default,k8s.pod.uid="+uid).run().eval("app", listenOn9000)
	message, paste := p.awaitFindings()
	require.Contains(t, message, `OpenTelemetry's variable "OTEL_RESOURCE_ATTRIBUTES"`)
	require.Empty(t, paste)
}
