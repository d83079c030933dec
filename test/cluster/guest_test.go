//go:build cluster && vm

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// Only the guest is sure to have the capability that CRIU needs for other users than root.
func TestGuestWarmStartOfTomcatAsAnotherUser(t *testing.T) {
	const page = "/var/lib/page"
	require.NoError(t, errors.Join(pullTomcat(), os.Mkdir(page, 0o755), os.WriteFile(page+"/index.jsp", []byte(tomcatPage), 0o644)))
	// The optimising compiler would keep the emulated CPU busy for minutes.
	spec := strings.Replace(tomcatSpec(1000, "hostPath: {path: "+page+"}", 20), "bin/java ", "bin/java -XX:TieredStopAtLevel=1 ", 1)
	cloneStaticPod(&deployment{t: t, name: "tomcat", ask: get}, func(name string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: tomcat}, annotations: {%s}}\nspec: {%s}", name, warmStart, strings.Join(strings.Fields(spec), " "))
	})
}

// cloneStaticPod starts two pods, and returns the second, which must be restored and run as user 1000.
func cloneStaticPod(pods *deployment, manifestFor func(name string) string) answer {
	t := pods.t
	start := func(name string) answer {
		path := dir + "/pods/" + name + ".yaml"
		require.NoError(t, os.WriteFile(path, []byte(manifestFor(name)), 0o600))
		t.Cleanup(func() { require.NoError(t, os.Remove(path)) })
		started := pods.nextPod()
		t.Logf("%s answered after %s", name, started.took)
		return started
	}
	source := start(pods.name + "-source")
	awaitLog(t, source.pod, "cri-shim: captured as checkpoint")
	clone := start(pods.name + "-clone")
	require.Contains(t, awaitLog(t, clone.pod, "cri-shim: "), "cri-shim: restored from checkpoint")
	require.Equal(t, source.text, clone.text)

	list, err := n.ListContainers(t.Context(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: pods.seen[1]}})
	require.NoError(t, err)
	require.Len(t, list.GetContainers(), 1)
	user, err := n.Output(t.Context(), list.GetContainers()[0].GetId(), "stat", "-c", "%u", "/proc/1")
	require.NoError(t, err)
	require.Equal(t, "1000", user)
	return clone
}

// awaitLog returns the first log of a pod's only container once it has the text. There is no API server to ask for it.
func awaitLog(t testing.TB, pod, want string) (log string) {
	paths, err := filepath.Glob("/var/log/pods/default_" + pod + "_*/*/0.log")
	require.NoError(t, err)
	require.Len(t, paths, 1)
	require.NoError(t, node.Await(t.Context(), func(context.Context) error {
		content, err := os.ReadFile(paths[0])
		log = string(content)
		if err == nil && !strings.Contains(log, want) {
			err = fmt.Errorf("the log has only %q", log)
		}
		return err
	}))
	return log
}
