package controller

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
)

var allNodes = sets.New("a", "b", "c", "d", "e").Has

func requested(copies map[string]v1alpha1.Copy) *v1alpha1.Checkpoint {
	c := &v1alpha1.Checkpoint{Spec: v1alpha1.CheckpointSpec{PodName: "cache"}}
	bind(c, &corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}, Status: corev1.PodStatus{Phase: corev1.PodRunning}})
	c.Status.Copies = copies
	return c
}

func automatic(copies map[string]v1alpha1.Copy) *v1alpha1.Checkpoint {
	return &v1alpha1.Checkpoint{
		ObjectMeta: metav1.ObjectMeta{Name: "warm-1", Labels: map[string]string{v1alpha1.ManagedByLabel: v1alpha1.ManagedByAgent}},
		Status:     v1alpha1.CheckpointStatus{Copies: copies},
	}
}

func TestOnlyTheSourcesNodeAnswersARequest(t *testing.T) {
	c := requested(map[string]v1alpha1.Copy{"b": {ID: "older", InRegistry: true}})
	summarize(c, allNodes)
	require.Equal(t, v1alpha1.ReasonCapturing, c.ReadyReason())

	c.Status.Copies["a"] = v1alpha1.Copy{ID: "new"}
	summarize(c, allNodes)
	require.Equal(t, v1alpha1.ReasonAvailable, c.ReadyReason())
	require.Equal(t, "a", c.Status.Nodes)
	require.Empty(t, c.Status.RegistryID)

	delete(c.Status.Copies, "a")
	summarize(c, allNodes)
	require.Equal(t, v1alpha1.ReasonNoCopy, c.ReadyReason(), "an evicted checkpoint is not taken again")
}

func TestARequestDoesNotWaitForEver(t *testing.T) {
	gone := requested(nil)
	summarize(gone, sets.New("b").Has)
	require.Contains(t, gone.Status.Conditions[0].Message, "node a has left")

	silent := requested(nil)
	silent.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Hour))
	summarize(silent, allNodes)
	require.Equal(t, v1alpha1.ReasonCaptureFailed, silent.ReadyReason())
}

func TestTheRegistryOutlastsTheNodes(t *testing.T) {
	c := automatic(map[string]v1alpha1.Copy{"a": {ID: "x", InRegistry: true}})
	summarize(c, allNodes)
	summarize(c, sets.New("b").Has)
	require.Empty(t, c.Status.Copies)
	require.Equal(t, v1alpha1.ReasonAvailable, c.ReadyReason())
	require.False(t, isSpent(c, time.Now().Add(time.Hour)))
	require.True(t, isSpent(c, time.Now().Add(2*registryOnlyLifetime)))
}

func TestSummaryOfManyCopies(t *testing.T) {
	c := automatic(map[string]v1alpha1.Copy{
		"a":    {ID: "new", SizeBytes: 1<<20 + 1, Restores: 1, Created: new(metav1.Now())},
		"b":    {ID: "old", Restores: 2},
		"c":    {ID: "old"},
		"d":    {ID: "old"},
		"e":    {Problem: "no manifest"},
		"gone": {ID: "old"},
	})
	summarize(c, allNodes)
	require.Equal(t, "a,b,c + 1 more", c.Status.Nodes)
	require.Equal(t, "2Mi", c.Status.Size)
	require.EqualValues(t, 3, c.Status.Restores)

	summarize(c, sets.New("e").Has)
	require.Equal(t, v1alpha1.ReasonDamaged, c.ReadyReason())
}

func TestOnlyAnAgentsEmptyObjectIsSpent(t *testing.T) {
	agents, users := automatic(nil), &v1alpha1.Checkpoint{}
	summarize(agents, allNodes)
	summarize(users, allNodes)
	later := time.Now().Add(2 * emptyLifetime)
	require.False(t, isSpent(agents, time.Now()))
	require.True(t, isSpent(agents, later))
	require.False(t, isSpent(users, later))
	agents.Name = "named-by-a-command"
	require.False(t, isSpent(agents, later))
}
