package controller

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
)

// maxPendingAge is when pods no longer wait for a copy, so that it must not hide a later one.
const maxPendingAge = 2 * time.Minute

// summarizeSharing follows the condition Ready.
func summarizeSharing(c *v1alpha1.Checkpoint, all copies) {
	c.Status.Pending = firstPending(all, time.Now())
	condition := metav1.Condition{Type: v1alpha1.ConditionShared, Status: metav1.ConditionFalse, ObservedGeneration: c.Generation}
	entries := slices.Collect(maps.Values(all))
	isPushing := slices.ContainsFunc(entries, func(entry v1alpha1.Copy) bool { return entry.Pending != nil })
	// The registry's may have been retired, if a node has made another and none has kept it.
	isInUse := slices.ContainsFunc(entries, func(entry v1alpha1.Copy) bool { return entry.ID == c.Status.RegistryID })
	isReplaced := isPushing || slices.ContainsFunc(entries, func(entry v1alpha1.Copy) bool { return entry.ID != "" && !predatesSharing(c, entry) })
	switch {
	case c.Status.RegistryID != "" && (isInUse || !isReplaced):
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, v1alpha1.ReasonInRegistry, "other nodes can fetch it"
	case c.ReadyReason() == v1alpha1.ReasonCapturing:
		condition.Reason, condition.Message = v1alpha1.ReasonCapturing, "it is pushed once it has been captured"
	case isPushing:
		condition.Reason, condition.Message = v1alpha1.ReasonPushing, "it is on its way to the registry"
	default:
		condition.Reason = v1alpha1.ReasonNotPushed
		condition.Message = "no node has pushed its copy yet; that needs the setting checkpoint-repository, and cri-shim's log on the node has any error"
	}
	meta.SetStatusCondition(&c.Status.Conditions, condition)
}

// predatesSharing reports whether a node had its copy before another's reached the registry, as when a rollout began on both.
func predatesSharing(c *v1alpha1.Checkpoint, entry v1alpha1.Copy) bool {
	shared := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionShared)
	return shared != nil && shared.Status == metav1.ConditionTrue && entry.Created != nil && !entry.Created.After(shared.LastTransitionTime.Time)
}

// firstPending returns the copy that has been on its way the longest, or nil.
func firstPending(all copies, now time.Time) (first *v1alpha1.PendingCopy) {
	for node, entry := range all {
		p := entry.Pending
		if p != nil && now.Sub(p.Since.Time) < maxPendingAge && (first == nil || cmp.Or(p.Since.Compare(first.Since.Time), cmp.Compare(node, first.Node)) < 0) {
			first = &v1alpha1.PendingCopy{Pending: *p, Node: node, SizeBytes: entry.SizeBytes}
		}
	}
	return first
}
