package warm

import (
	"context"
	"fmt"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// checkNamed does for a named checkpoint, which has no key, what the key does for an automatic one.
// The restore compares the rest of the settings.
func (st *start) checkNamed(ctx context.Context, name string) *podstate.Reason {
	saved, err := checkpoint.Inspect(ctx, st.lease.Path)
	if err != nil {
		return podstate.NewReason(podstate.Refused, podstate.CauseOf(err), fmt.Sprintf("checkpoint %s: %v", name, err))
	}
	savedOrdinal := ordinalOf(saved.Pod)
	ownOrdinal := ordinalOf(st.pod.Config)
	if savedOrdinal != ownOrdinal {
		return podstate.NewReason(podstate.Refused, podstate.ByPod, fmt.Sprintf(
			"checkpoint %s is of %s, and this is %s; a clone would take itself for its source, so use %s, which keeps a checkpoint for each",
			name, savedOrdinal, ownOrdinal, automaticKey))
	}
	if found := st.environmentDifferences(saved); len(found) > 0 {
		return podstate.NewReason(podstate.Refused, podstate.ByPod, found.explain(name, st.request.mayDiffer))
	}
	return nil
}

func (st *start) environmentDifferences(saved *checkpoint.Info) differences {
	for _, config := range saved.Containers {
		if config.GetMetadata().GetName() == st.container.Name() {
			return differencesOf(st.container.Name(), st.request.environmentKey(config), st.request.environmentKey(st.container.Config))
		}
	}
	return nil
}
