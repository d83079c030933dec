//go:build cluster

package cluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// example is a folder of examples/.
type example struct {
	name string
	// base is the tool cache's image that has what the program needs.
	base string
	ask  func(ip string) (string, error)
	// dependencies, if any, deploys what the example connects to.
	dependencies func(testing.TB, manifest)
	// work uses the source and its clones as their clients and operators would.
	work func(t *testing.T, pods []answer)
}

var (
	goExample   = example{name: "go", base: "busybox", ask: askReady, work: reloadsChangedFiles}
	nodeExample = example{name: "node", base: "node", ask: askReady, work: storesAndSignsNotes}

	examples = []example{
		goExample,
		nodeExample,
		{name: "uvicorn", base: "uvicorn", ask: askReady, work: quotesOnUvloop},
		{name: "django", base: "django", ask: askReady, work: replacesItsWorkers},
		{name: "tomcat", base: "tomcat", ask: askReady, work: writesThroughItsPool, dependencies: deployPostgres},
		{name: "aspnet", base: "dotnet", ask: askReady, work: reloadsItsSettings},
		{name: "mariadb", base: "mariadb", ask: askMariaDB, work: commitsOrders},
		{name: "supervisord", base: "supervisor", ask: askReady, work: restartsItsChild},
		{name: "sqlite", base: "python", ask: askReady, work: commitsNotes},
	}
)

func TestExamples(t *testing.T) {
	t.Cleanup(func() { require.NoError(t, node.Await(context.Background(), emptyStore)) })
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			d := e.prepare(t).deploy(e.ask)
			source := d.nextPod()
			awaitCapture(t, source.pod)
			pods := []answer{source, addClone(d), addClone(d)}
			awaitReady(t, e.name, len(pods))
			e.work(t, pods)
			for _, p := range pods {
				require.Equal(t, "0", restarts(t, p.pod))
			}
		})
	}
}

// staged returns a path in what test/tools/stage-examples.sh has built.
func staged(name, file string) string {
	return filepath.Join(filepath.Dir(node.Binary()), "examples", name, file)
}

// prepare pushes the example's image, deploys its dependencies, and returns its manifest.
func (e example) prepare(t testing.TB) manifest {
	app, err := exec.Command("tar", "-C", staged(e.name, ""), "-c", "app").Output()
	require.NoError(t, err, "use `sudo make test-services`")
	require.NoError(t, n.Registry.AddFrom(e.name+":1.0", e.base, app))
	m := readManifest(t, staged(e.name, "manifest.yaml"))
	if e.dependencies != nil {
		e.dependencies(t, m)
	}
	return m
}

func deployPostgres(t testing.TB, client manifest) {
	require.NoError(t, n.Registry.AddFrom("postgres:1.0", "postgres"))
	readManifest(t, staged("tomcat", "postgres.yaml")).deploy(nil)
	awaitReady(t, "postgres", 1)
	client.resolve("postgres", kubectl(t, "get", "pods", "--selector", "app=postgres", field(".items[0].status.podIP")))
}

func askReady(ip string) (string, error) { return request(ip, http.MethodGet, "/ready", "") }

// askMariaDB waits for the greeting, as the server listens before it has run its init file.
func askMariaDB(ip string) (string, error) {
	conn, err := net.DialTimeout("tcp", ip+":3306", node.WaitTimeout()/2)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	deadlineErr := conn.SetReadDeadline(time.Now().Add(node.WaitTimeout() / 2))
	greeting := make([]byte, 256)
	size, err := conn.Read(greeting)
	return string(greeting[:size]), errors.Join(deadlineErr, err)
}

// awaitCapture waits past the notice "not captured yet", which a slow start gets.
func awaitCapture(t testing.TB, pod string) {
	t.Helper()
	await(t, "cri-shim: captured as checkpoint", "logs", pod)
}

func addClone(d *deployment) answer {
	d.t.Helper()
	clone := d.addPod()
	await(d.t, "cri-shim: ", "logs", clone.pod)
	require.Contains(d.t, kubectl(d.t, "logs", clone.pod), "cri-shim: restored from checkpoint")
	return clone
}

func awaitReady(t testing.TB, deployment string, count int) {
	t.Helper()
	ready := strings.TrimSpace(strings.Repeat("true ", count))
	await(t, ready, "get", "pods", "--selector", "app="+deployment, field(".items[*].status.containerStatuses[0].ready"))
}
