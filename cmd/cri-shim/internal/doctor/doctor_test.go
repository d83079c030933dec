package doctor

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRuncVersionsWithTheRestoreFlaw(t *testing.T) {
	for version, flawed := range map[string]bool{"1.1.5+ds1": true, "1.4.3": true, "1.4.4": false, "1.5.2": true, "1.5.3": false, "1.6.0": false, "unknown": true} {
		require.Equal(t, flawed, runcHasRestoreFlaw(version), version)
	}
}

func TestKubeletEndpoint(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/config.yaml", []byte("kind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix:///file\n"), 0o600))
	for want, args := range map[string][]string{
		"unix:///run/containerd/containerd.sock": {"kubelet"},
		"unix:///file":                           {"kubelet", "--config", "config.yaml"},
		"/flag":                                  {"kubelet", "--container-runtime-endpoint=/flag", "--config=" + dir + "/config.yaml"},
	} {
		config, err := readKubeletConfig(args, dir)
		require.NoError(t, err)
		require.Equal(t, want, config.RuntimeEndpoint)
		require.Equal(t, want, config.ImageEndpoint)
	}
}
