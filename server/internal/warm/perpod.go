package warm

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	// maxSeenPods is how many different pods of a template are recognised when they come again.
	maxSeenPods = 32
	// maxRememberedKeyBytes bounds a history. A workload with larger keys is left to the back-off.
	maxRememberedKeyBytes = 32 << 10
	// volumesKeyName stands among the containers' names for the pod's volumes.
	volumesKeyName = ""
)

// perPodTracker finds the parts of a key that differ in every pod, such as a command with the pod's address.
// No checkpoint of such a workload is ever used. One change could be a rotated Secret, so it takes two in a row.
type perPodTracker struct {
	// Last has the keys of the last pod that could have been captured, and Changed what set it apart from the one before.
	Last    map[string]podstate.Key `json:"last,omitempty"`
	Changed differences             `json:"changed,omitempty"`
	// Seen has a digest of each recent pod's keys. Workloads without labels share a template, and may take turns.
	Seen []string `json:"seen,omitempty"`
	// Notice says why pods are not captured, for as long as that is so.
	Notice string `json:"notice,omitempty"`
}

// observe returns the parts that have changed with this pod and with the one before, unless such a pod has been seen already.
func (t *perPodTracker) observe(keys map[string]podstate.Key) (perPod differences) {
	encoded, _ := json.Marshal(keys) // Strings cannot fail.
	if len(encoded) > maxRememberedKeyBytes {
		*t = perPodTracker{}
		return nil
	}
	var changed differences
	if sum := digest(string(encoded)); !slices.Contains(t.Seen, sum) {
		t.Seen = appendBounded(t.Seen, sum, maxSeenPods)
		changed = differencesOfPods(t.Last, keys)
	}
	for _, d := range changed {
		// A part that this pod lacks has been declared to differ since the last.
		if slices.Contains(t.Changed, d) && keys[d.Container][d.Part] != "" {
			perPod = append(perPod, d)
		}
	}
	t.Last = keys
	t.Changed = changed
	return perPod
}

// noteWarmStart records that a checkpoint of the template was of use, so that the changes before it do not count.
func (s *Starter) noteWarmStart(template string) {
	if len(s.history.get(template).PerPod.Changed) == 0 {
		return
	}
	s.history.change(template, func(t *templateHistory) {
		t.PerPod.Changed = nil
		t.PerPod.Notice = ""
	})
}

// checkReusable reports whether a later pod could match this one's checkpoint. Only the first pod
// that fails has a reason: the later ones were given it as they started.
func (c *candidate) checkReusable(ctx context.Context) (isReusable bool, reason *podstate.Reason) {
	keys, err := c.keysWithVolumes(ctx)
	if err != nil {
		return true, nil // The capture reads the same, and reports the error.
	}
	c.starter.history.change(c.template, func(t *templateHistory) {
		perPod := t.PerPod.observe(keys)
		isReusable = len(perPod) == 0
		if isReusable {
			t.PerPod.Notice = ""
			return
		}
		found := podstate.NewReason(podstate.NotCaptured, podstate.ByPod, perPodNotice(perPod, c.request.mayDiffer))
		if found.Message != t.PerPod.Notice {
			t.PerPod.Notice = found.Message
			reason = found
		}
	})
	return isReusable, reason
}

func perPodNotice(perPod differences, declared []string) string {
	notice := perPod.clause() + " in every pod, so no checkpoint of this workload would be used"
	if advice := perPod.advice(declared); advice != "" {
		return notice + "; " + advice
	}
	if slices.ContainsFunc(perPod, func(d difference) bool { return d.Part == commandPart }) {
		return notice + "; keep values such as $(POD_IP) out of the command, or remove the annotation " + automaticKey
	}
	return notice + "; make it the same, or remove the annotation " + automaticKey
}

func (c *candidate) keysWithVolumes(ctx context.Context) (map[string]podstate.Key, error) {
	state, err := c.starter.journal.Get(c.transactionID)
	if err != nil {
		return nil, err
	}
	sums, err := c.request.mountedVolumes(state.Template.PodDir)
	if err != nil {
		return nil, err
	}
	running, err := c.starter.runningContainers(ctx, state.Sandbox)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, container := range running {
		names = append(names, container.GetMetadata().GetName())
	}
	maps.Copy(sums, c.starter.checkpoints.InitFileDigests(state.ID, names))
	for _, name := range c.request.ownVolumes() {
		delete(sums, name)
	}

	volumes := podstate.Key{}
	for name, sum := range sums {
		volumes[namedPart(volumePart, name)] = sum
	}
	keys := maps.Clone(state.Template.Keys)
	keys[volumesKeyName] = volumes
	return keys, nil
}
