package cfs

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCgroupsInBothSpellings(t *testing.T) {
	require.EqualValues(t, "/kubepods/pod1-2/abc", PodCgroup("/kubepods/pod1-2").Container("/kubepods/pod1-2/abc"))
	for _, parent := range []string{"kubepods-pod1_2.slice", "/kubepods.slice/kubepods-pod1_2.slice"} {
		require.EqualValues(t, "/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-abc.scope",
			PodCgroup(parent).Container("kubepods-pod1_2.slice:cri-containerd:abc"))
	}
}

func TestLimitsInBothVersions(t *testing.T) {
	for text, want := range map[string]Limit{
		"max 100000\n":  {Quota: Unlimited, Period: 100_000},
		"-1 100000\n":   {Quota: Unlimited, Period: 100_000},
		"15000 10000\n": {Quota: 15_000, Period: 10_000},
	} {
		limit, err := parseLimit(text)
		require.NoError(t, err)
		require.Equal(t, want, limit)
	}
	_, err := parseLimit("")
	require.Error(t, err)
}
