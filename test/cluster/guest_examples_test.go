//go:build cluster && vm

package cluster

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGuestWarmStartOfGoAsAnotherUser(t *testing.T) {
	clone := cloneAsAnotherUser(t, goExample)
	require.Equal(t, "Hello, world", clone.request(t, http.MethodGet, "/", ""))
	require.NoError(t, os.WriteFile(hostConfig+"/greeting", []byte("Welcome"), 0o644))
	clone.awaitReply(t, "/", is("Welcome, world"))
}

func TestGuestWarmStartOfNodeAsAnotherUser(t *testing.T) {
	storesAndSignsNotes(t, []answer{cloneAsAnotherUser(t, nodeExample)})
}

func cloneAsAnotherUser(t *testing.T, e example) answer {
	m := e.prepare(t)
	m.podSpec()["securityContext"] = object{"runAsUser": 1000, "runAsNonRoot": true}
	pod := m.staticPod()
	return cloneStaticPod(&deployment{t: t, name: e.name, ask: e.ask}, func(name string) string {
		part(pod, "metadata")["name"] = name
		return toYAML(t, pod)
	})
}

// hostConfig stands in for a ConfigMap's volume.
const hostConfig = "/var/lib/config"

// staticPod returns the Deployment's pod. A static pod can refer to no other object, so it gets the ConfigMap
// and the Secret as variables, and the ConfigMap as a directory of the node's too.
func (m manifest) staticPod() object {
	config := part(m.find("ConfigMap"), "data")
	require.NoError(m.t, os.MkdirAll(hostConfig, 0o755))
	for key, value := range config {
		require.NoError(m.t, os.WriteFile(filepath.Join(hostConfig, key), []byte(value.(string)), 0o644))
	}
	var env []object
	for _, variables := range []object{config, part(m.find("Secret"), "stringData")} {
		for name, value := range variables {
			env = append(env, object{"name": name, "value": value})
		}
	}

	spec := m.podSpec()
	spec["volumes"] = []object{{"name": "config", "hostPath": object{"path": hostConfig}}}
	container := spec["containers"].([]any)[0].(object)
	container["env"] = env
	delete(container, "envFrom")
	// The emulated CPU needs more time.
	for _, name := range []string{"startupProbe", "readinessProbe", "livenessProbe"} {
		maps.Copy(part(container, name), object{"periodSeconds": 20, "timeoutSeconds": 300})
	}
	return object{"apiVersion": "v1", "kind": "Pod", "metadata": part(m.find("Deployment"), "spec", "template", "metadata"), "spec": spec}
}
