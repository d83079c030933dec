package podspec

import (
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func annotated(key, value string) *cri.PodSandboxConfig {
	return &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Namespace: "shop"}, Annotations: map[string]string{key: value}}
}

func TestMisspeltKeyIsTakenForARequestAndNamed(t *testing.T) {
	for key, meant := range map[string]string{
		"cri-shim/warmstart": WarmStartKey, "cri-shim/warm_start": WarmStartKey, "CRI-Shim/Warm-Start": WarmStartKey, "crishim/warm-start": WarmStartKey,
		"cri-shim.io/warm-start": WarmStartKey, "cri-shim.github.io/restore-from": fromKey, "cri-shim/restore-form": fromKey,
	} {
		pod := annotated(key, "tcp:80")
		require.True(t, IsAsked(pod), key)
		_, err := Parse(pod, "app")
		require.ErrorContains(t, err, "did you mean "+meant+"?", key)
	}

	pod := annotated(fromKey, "v1")
	pod.Annotations["cri-shim/restore-singal.app"] = "USR1"
	_, err := Parse(pod, "app")
	require.ErrorContains(t, err, "did you mean cri-shim/restore-signal.app?")

	labelled := &cri.PodSandboxConfig{Labels: map[string]string{fromKey: "v1"}}
	require.True(t, IsAsked(labelled))
	_, err = Parse(labelled, "app")
	require.ErrorContains(t, err, "put it under annotations")
}

func TestOtherAnnotationsAskForNothing(t *testing.T) {
	for _, key := range []string{"cri-shim/cpu-pinning", "example.com/warm-start", "cri-shim/may-differ", "kubernetes.io/config.seen", "x"} {
		require.False(t, IsAsked(annotated(key, "on")), key)
	}
}

func TestContainerNamesInAnnotations(t *testing.T) {
	saved := []string{"app", "sidecar"}
	require.NoError(t, CheckContainerNames(annotated(signalKey+".app", "USR1"), saved))
	require.ErrorContains(t, CheckContainerNames(annotated(signalKey+".sidcar", "USR1"), saved), "did you mean cri-shim/restore-signal.sidecar?")

	other := annotated(signalKey+".debugger", "USR1")
	require.NoError(t, CheckContainerNames(other, saved))
	require.Len(t, IgnoredAnnotations(other, saved), 1)
	require.Empty(t, IgnoredAnnotations(annotated(signalKey+".app", "USR1"), saved))
}
