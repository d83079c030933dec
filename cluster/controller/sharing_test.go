package controller

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
)

func TestAnAutomaticCheckpointOnItsWayToTheRegistry(t *testing.T) {
	c := &v1alpha1.Checkpoint{ObjectMeta: metav1.ObjectMeta{
		Name:   "warm-1",
		Labels: map[string]string{v1alpha1.ManagedByLabel: v1alpha1.ManagedByAgent, v1alpha1.KindLabel: v1alpha1.KindAutomatic},
	}}
	reasons := func(entry v1alpha1.Copy) string {
		summarize(c, copies{"a": entry}, allNodes)
		return c.ReadyReason() + " " + meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionShared).Reason
	}
	pending := &v1alpha1.Pending{}
	require.Equal(t, "Capturing Capturing", reasons(v1alpha1.Copy{Pending: pending}))
	require.False(t, isAbandoned(c, copies{"a": {Pending: pending}}))
	require.True(t, isAbandoned(c, nil))

	require.Equal(t, "Available Pushing", reasons(v1alpha1.Copy{ID: "1", Pending: pending}))
	require.Equal(t, "Available NotPushed", reasons(v1alpha1.Copy{ID: "1"}))
	require.Equal(t, "Available InRegistry", reasons(v1alpha1.Copy{ID: "1", InRegistry: true}))
	require.Equal(t, "Available InRegistry", reasons(v1alpha1.Copy{ID: "0", Created: new(metav1.NewTime(time.Now().Add(-time.Minute)))}), "another node's will do")
	require.Equal(t, "Available Pushing", reasons(v1alpha1.Copy{ID: "2", Pending: pending}))
	require.Equal(t, "Available NotPushed", reasons(v1alpha1.Copy{ID: "2"}), "the push of its replacement has failed")
}

func TestTheCopyOfANodeThatWasLostHidesNoLaterOne(t *testing.T) {
	since := func(age time.Duration) v1alpha1.Copy {
		return v1alpha1.Copy{Pending: &v1alpha1.Pending{Since: metav1.NewTime(time.Now().Add(-age))}}
	}
	require.Equal(t, "first", firstPending(copies{"lost": since(time.Hour), "first": since(time.Second), "second": since(0), "done": {}}, time.Now()).Node)
}
