package kubelet

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadConfigFollowsKubeletsOrder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/config.yaml", []byte("kind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix:///file\n"), 0o600))
	require.NoError(t, os.WriteFile(dir+"/10-a.conf", []byte("containerRuntimeEndpoint: unix:///drop-in\n"), 0o600))
	for want, args := range map[string][]string{
		"unix:///run/containerd/containerd.sock": {"kubelet"},
		"unix:///file":                           {"kubelet", "--config", "config.yaml"},
		"unix:///drop-in":                        {"kubelet", "--config", "config.yaml", "--config-dir", dir},
		"/flag":                                  {"kubelet", "--container-runtime-endpoint=/flag", "--config=" + dir + "/config.yaml"},
	} {
		config, err := ReadConfig(args, dir)
		require.NoError(t, err)
		require.Equal(t, &Config{RuntimeEndpoint: want}, config)
	}
}
