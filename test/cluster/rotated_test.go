//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// kubelet changes a ConfigMap's volume by writing a new directory and deleting the old one, which a pod may still use.

func TestOpenFileOfAChangedConfigMap(t *testing.T) {
	clone := cloneAfterAChange(t, "open", "mountPath: /config", "exec 3</config/value")
	require.Equal(t, "new", clone.shell(t, "cat /proc/1/fd/3"), "a clone never has its source's ConfigMap")
	require.Equal(t, "new", clone.shell(t, "cat /config/value"))
}

func TestSubPathOfAChangedConfigMap(t *testing.T) {
	clone := cloneAfterAChange(t, "subpath", "mountPath: /etc/app.conf, subPath: value", "true")
	require.Equal(t, "new", clone.shell(t, "cat /etc/app.conf"))
}

// cloneAfterAChange starts a pod that mounts a ConfigMap and runs a script, changes the value from "old" to "new",
// and then saves and restores the pod.
func cloneAfterAChange(t *testing.T, name, mount, script string) answer {
	setValue := func(value string) {
		apply(t, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %s}}`, name, value))
	}
	setValue("old")
	spec := fmt.Sprintf(`volumes: [{name: config, configMap: {name: %s}}], containers: [{name: app, image: %q, volumeMounts: [{name: config, %s}],
		command: [sh, -ec, "%s; cat /proc/sys/kernel/random/uuid >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}]`, name, node.Image("busybox"), mount, script)
	source := deploy(t, name, "", spec).addPod()

	setValue("new")
	volume := "/var/lib/kubelet/pods/" + kubectl(t, "get", "pod", source.pod, field(".metadata.uid")) + "/volumes/kubernetes.io~configmap/config"
	require.NoError(t, node.Await(t.Context(), func(context.Context) error { return hasOnly(volume, "new") }))
	require.NoError(t, shim("checkpoint", "default/"+source.pod, "--name", name, "--config", dir+"/cri-shim.toml"))

	clone := deploy(t, name+"-clone", "cri-shim/restore-from: "+name, spec).addPod()
	require.Equal(t, source.text, clone.text, "%s", kubectl(t, "logs", clone.pod))
	return clone
}

// hasOnly succeeds once a volume has the value, and kubelet has deleted the directory with the one before.
func hasOnly(volume, value string) error {
	content, err := os.ReadFile(volume + "/value")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(volume)
	if err != nil {
		return err
	}
	// They are the directory, the link ..data, and the link value.
	if string(content) != value || len(entries) != 3 {
		return fmt.Errorf("the volume has %q, in %v", content, entries)
	}
	return nil
}
