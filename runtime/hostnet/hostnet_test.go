package hostnet

import (
	"math"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestAnIDMapThatProtectsNothingOrThatTheKernelRefusesIsRefused(t *testing.T) {
	first := &cri.IDMapping{HostId: 1000, Length: 10}
	require.NoError(t, checkIDMap([]*cri.IDMapping{first, {HostId: 1010, ContainerId: 10, Length: 10}}))
	for _, c := range []struct {
		second  *cri.IDMapping
		message string
	}{
		{&cri.IDMapping{HostId: 2000, ContainerId: 10}, "empty range"},
		{&cri.IDMapping{HostId: 0, ContainerId: 10, Length: 1}, "the node's root"},
		{&cri.IDMapping{HostId: math.MaxUint32, ContainerId: 10, Length: 2}, "past the last ID"},
		{&cri.IDMapping{HostId: 1009, ContainerId: 10, Length: 1}, "overlapping"},
		{&cri.IDMapping{HostId: 2000, ContainerId: 9, Length: 1}, "overlapping"},
	} {
		require.ErrorContains(t, checkIDMap([]*cri.IDMapping{first, c.second}), c.message, c.second)
	}
	require.ErrorContains(t, checkIDMap([]*cri.IDMapping{{HostId: 1000, ContainerId: 1, Length: 1}}), "ID 0")
}

func TestAPodOnTheHostsNetworkKeepsItsOtherNamespaces(t *testing.T) {
	spec := &specs.Spec{
		Hostname: "web",
		Mounts:   []specs.Mount{{Type: "proc", Destination: "/proc"}, {Type: "sysfs", Destination: "/sys"}},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace}, {Type: specs.UserNamespace}, {Type: specs.UTSNamespace}},
			Sysctl:     map[string]string{"net.ipv4.ping_group_range": "0 1", "kernel.shmmax": "1"},
		},
	}
	moveToHost(spec)
	require.Empty(t, spec.Hostname)
	require.Equal(t, []specs.LinuxNamespace{{Type: specs.UserNamespace}}, spec.Linux.Namespaces)
	require.Equal(t, map[string]string{"kernel.shmmax": "1"}, spec.Linux.Sysctl)
	require.Equal(t, []string{"proc", "bind"}, []string{spec.Mounts[0].Type, spec.Mounts[1].Type})
	require.Contains(t, spec.Mounts[1].Options, "rro", "the node's /sys must be read-only all the way down")
}
