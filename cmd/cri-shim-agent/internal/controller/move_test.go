package controller

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/kube"
	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/v1alpha1"
)

func parsePod(t *testing.T, text string) *corev1.Pod {
	pod := new(corev1.Pod)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), pod))
	return pod
}

func TestASuccessorIsALaterPodOfTheSlotThatHasANode(t *testing.T) {
	pod := func(uid, job, index, second, rest string) *corev1.Pod {
		return parsePod(t, "{metadata: {uid: "+uid+", creationTimestamp: '2030-01-01T00:00:"+second+"Z', annotations: {batch.kubernetes.io/job-completion-index: '"+index+"'}, "+
			"ownerReferences: [{apiVersion: batch/v1, kind: Job, controller: true, uid: "+job+"}]}, "+rest+"}")
	}
	const placed, failed = "spec: {nodeName: b}", "spec: {nodeName: b}, status: {phase: Failed}"
	saved := pod("saved", "job", "1", "10", placed)
	c := &v1alpha1.Checkpoint{Spec: v1alpha1.CheckpointSpec{Move: &v1alpha1.Move{PodUID: "saved", PodCreated: saved.CreationTimestamp}}}
	c.Labels = map[string]string{v1alpha1.SlotLabel: kube.SlotOf(saved).ID}

	require.True(t, mayHaveRunAfter(c, pod("next", "job", "1", "11", placed)))
	require.True(t, mayHaveRunAfter(c, pod("next", "job", "1", "11", failed)))
	require.True(t, mayHaveRunAfter(c, pod("next", "job", "1", "10", placed)))
	require.False(t, mayHaveRunAfter(c, saved))
	require.False(t, mayHaveRunAfter(c, pod("pending", "job", "1", "11", "spec: {}")))
	require.False(t, mayHaveRunAfter(c, pod("earlier", "job", "1", "09", failed)))
	require.False(t, mayHaveRunAfter(c, pod("other-index", "job", "2", "11", placed)))
	require.False(t, mayHaveRunAfter(c, pod("other-job", "made-anew", "1", "11", placed)))
}

func TestASuccessorHasStartedOnceEveryContainerHasRun(t *testing.T) {
	for statuses, want := range map[string]bool{
		"":                       false,
		"{state: {running: {}}}": true,
		"{state: {running: {}}}, {state: {waiting: {}}}":                        false,
		"{state: {waiting: {}}, lastState: {terminated: {reason: Error}}}":      true,
		"{state: {waiting: {}}, lastState: {terminated: {reason: StartError}}}": false,
	} {
		require.Equal(t, want, hasStarted(parsePod(t, "status: {containerStatuses: ["+statuses+"]}")), statuses)
	}
}
