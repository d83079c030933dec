package replay

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
)

func TestSavedConfigurationChoosesNoHostPath(t *testing.T) {
	plan := NewPlan("/checkpoint", &checkpoint.Info{
		Pod: &cri.PodSandboxConfig{
			Metadata:     &cri.PodSandboxMetadata{Namespace: "../..", Name: "\x1b[2J/../etc"},
			LogDirectory: "/etc",
			Linux:        &cri.LinuxPodSandboxConfig{CgroupParent: "/system.slice"},
		},
		Containers: []*cri.ContainerConfig{{
			Metadata: &cri.ContainerMetadata{Name: "../shadow"},
			LogPath:  "../../etc/shadow",
			Mounts:   []*cri.Mount{{HostPath: "/x/kubernetes.io~empty-dir/.."}, {HostPath: "/x/kubernetes.io~empty-dir/tmp"}, nil},
		}},
	}, Choices{LogRoot: "/logs", VolumeRoot: "/volumes"})

	require.Equal(t, "/logs", filepath.Dir(plan.request.GetConfig().GetLogDirectory()))
	require.NotContains(t, plan.request.GetContainerConfigs()[0].GetLogPath(), "/")
	require.Empty(t, plan.request.GetConfig().GetLinux().GetCgroupParent())
	require.Len(t, plan.EmptyDirs, 1)
	require.True(t, strings.HasPrefix(plan.EmptyDirs[0], "/volumes/"))
	require.ErrorContains(t, plan.checkConsent(), "--allow-host-mounts")

	var shown strings.Builder
	plan.Show(&shown)
	require.NotContains(t, shown.String(), "\x1b")
}
