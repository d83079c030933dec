//go:build cluster && vm

package cluster

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Only the guest is sure to have the capability that CRIU needs for other users than root.
func TestGuestWarmStartOfTomcatAsAnotherUser(t *testing.T) {
	const page = "/var/lib/page"
	require.NoError(t, errors.Join(pullTomcat(), os.Mkdir(page, 0o755), os.WriteFile(page+"/index.jsp", []byte(tomcatPage), 0o644)))
	// The optimising compiler would keep the emulated CPU busy for minutes.
	spec := strings.Replace(tomcatSpec(1000, "hostPath: {path: "+page+"}", 20), "bin/java ", "bin/java -XX:TieredStopAtLevel=1 ", 1)
	pods := &deployment{t: t, name: "tomcat"}
	start := func(name string) answer {
		manifest := fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: tomcat}, annotations: {%s}}\nspec: {%s}", name, warmStart, strings.Join(strings.Fields(spec), " "))
		require.NoError(t, os.WriteFile(dir+"/pods/"+name+".yaml", []byte(manifest), 0o600))
		return pods.nextPod()
	}
	first := start("first")
	t.Logf("the first pod answered after %s", first.took)
	awaitStored(t, 1)
	second := start("second")
	t.Logf("the second pod answered after %s", second.took)
	require.Equal(t, first.text, second.text)

	list, err := n.ListContainers(t.Context(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: pods.seen[1]}})
	require.NoError(t, err)
	require.Len(t, list.GetContainers(), 1)
	user, err := n.Output(t.Context(), list.GetContainers()[0].GetId(), "stat", "-c", "%u", "/proc/1")
	require.NoError(t, err)
	require.Equal(t, "1000", user)
}
