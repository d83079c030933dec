package warm

import (
	"context"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// classDigits is the length of each half of a class: first what the node is, and then what it adds to the pod.
const classDigits = 6

// withNodeClass gives a name that will be shared to this class of node alone, so that unlike nodes keep a checkpoint each.
// One that the node has from before it shared, or from before there were classes, keeps its name.
func (st *start) withNodeClass(ctx context.Context, name string) (string, error) {
	ref := store.Ref{Namespace: st.pod.Config.GetMetadata().GetNamespace(), Name: name}
	if !st.starter.sharing.isOn() || st.starter.checkpoints.Store().Has(ref) {
		return name, nil
	}
	node, err := st.starter.nodeClass(ctx)
	if err != nil {
		return "", err
	}
	settings, err := st.starter.checkpoints.NodeSettings(ctx, st.pod, st.container.Status.GetId())
	return name + "-" + node + digest(settings...)[:classDigits], err
}

func (s *Starter) nodeClass(ctx context.Context) (string, error) {
	class, err := s.checkpoints.NodeClass(ctx)
	return digest(class)[:classDigits], err
}

// classOf takes an automatic checkpoint's name, which may have none.
func classOf(name string) string {
	_, class, _ := strings.Cut(strings.TrimPrefix(name, store.AutomaticPrefix), "-")
	return class
}
