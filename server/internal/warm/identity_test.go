package warm

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

func TestEachOrdinalAndIndexHasItsOwnTemplate(t *testing.T) {
	stateful := func(name string) string {
		return templateKey(&cri.PodSandboxConfig{Labels: map[string]string{"controller-revision-hash": "web-5d4f", statefulPodLabel: name}})
	}
	require.NotEqual(t, stateful("web-0"), stateful("web-1"))

	indexed := func(job, index string) string {
		return templateKey(&cri.PodSandboxConfig{Labels: map[string]string{"job-name": job}, Annotations: map[string]string{jobIndexKey: index}})
	}
	require.NotEqual(t, indexed("monday", "0"), indexed("monday", "1"))
	require.Equal(t, indexed("monday", "1"), indexed("tuesday", "1"))

	replica := &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Namespace: "shop"}, Labels: map[string]string{"pod-template-hash": "7c9f8"}}
	require.Equal(t, digest("shop", "pod-template-hash", "7c9f8"), templateKey(replica), "stored checkpoints keep their names")
}

func TestMayDifferAsPeopleTypeIt(t *testing.T) {
	for _, typed := range []string{
		"POD_IP,volume:work",
		" POD_IP, volume: work,\n",
		"POD_IP; Volumes:work",
		`["POD_IP", "volume:work"]`,
		"- POD_IP\n- volume : work\n",
		"POD_IP,JOB_COMPLETION_INDEX,volume:work",
	} {
		require.Equal(t, []string{"POD_IP", "volume:work"}, parseMayDiffer(typed), typed)
	}
}

func TestDifferencesAreAllNamedWithTheAnnotation(t *testing.T) {
	explain := func(parts ...string) string {
		key := podstate.Key{}
		for _, part := range parts {
			key[part] = "new"
		}
		return differencesOf("app", nil, key).explain("shop/v1", []string{"NODE"})
	}
	podIP := namedPart(variablePart, "POD_IP")
	require.Regexp(t, `^container "app": its environment variable "POD_IP" and environment variable "POD_NAME" differ from checkpoint shop/v1; `+
		`a clone keeps whatever its source had read.* cri-shim/may-differ: "NODE,POD_IP,POD_NAME"$`, explain(podIP, namedPart(variablePart, "POD_NAME")))

	for _, other := range []string{namedPart(variablePart, jobIndexVariable), namedPart(variablePart, "A,B"), commandPart} {
		message := explain(podIP, other)
		require.Contains(t, message, other)
		require.NotContains(t, message, mayDifferKey)
	}
}

func TestOnlyAPartThatKeepsChangingIsPerPod(t *testing.T) {
	var tracker perPodTracker
	observe := func(image, command string) differences {
		return tracker.observe(map[string]podstate.Key{"app": {imagePart: image, commandPart: command}})
	}
	require.Empty(t, observe("old", "a"))
	require.Empty(t, observe("new", "a"))
	require.Empty(t, observe("new", "b"), "another part changed the last time")
	for i := range 2 * maxSeenPods {
		require.Equal(t, differences{{Container: "app", Part: commandPart}}, observe("new", fmt.Sprint(i)))
	}
	require.Len(t, tracker.Seen, maxSeenPods)
	require.Empty(t, observe("new", fmt.Sprint(maxSeenPods+1)), "it has come before, and so may come again")
}

func TestPodThatFollowsTheAdviceIsCaptured(t *testing.T) {
	var tracker perPodTracker
	var perPod differences
	for i := range 3 {
		perPod = tracker.observe(map[string]podstate.Key{"app": {namedPart(variablePart, "POD_NAME"): fmt.Sprint(i)}})
	}
	require.NotEmpty(t, perPod)
	require.Empty(t, tracker.observe(map[string]podstate.Key{"app": {}}))
}
