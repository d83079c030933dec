package setup

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/cri-shim/cri-shim/cluster/kube"
)

const (
	// turnLease is the chart's.
	turnLease = "cri-shim-control-plane"
	// turnMargin is what a turn may take beyond the command's own timeout, for its checks and a rollback.
	turnMargin       = 5 * time.Minute
	turnPollInterval = 3 * time.Second
)

// takeTurn lets only one node of the control plane change at a time. Under k3s and RKE2, restarting kubelet restarts
// the API server and etcd too, and a DaemonSet creates its first pods all at once. Other nodes need no turn.
func takeTurn(ctx context.Context, api *kube.Client, config Config) (end func(), _ error) {
	node, err := api.Nodes().Get(ctx, config.Node, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	hasRole := func(role string) bool { return metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/"+role) }
	if !hasRole("control-plane") && !hasRole("etcd") {
		return func() {}, nil
	}
	slog.Info("waiting until no other node of the control plane is changing")
	err = kube.Retry(ctx, "take this node's turn", turnPollInterval, func() error { return setHolder(ctx, api, config, config.Node) })
	if err != nil {
		return nil, fmt.Errorf("wait for this node's turn: %w", err)
	}
	return func() {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		_ = withRetries(ctx, "end this node's turn", func() error { return setHolder(ctx, api, config, "") }) // The turn also expires.
	}, nil
}

// setHolder fails while it is another node's turn.
func setHolder(ctx context.Context, api *kube.Client, config Config, holder string) error {
	leases := api.Leases(config.Namespace)
	lease, err := leases.Get(ctx, turnLease, metav1.GetOptions{})
	if err != nil {
		return err
	}
	present := ptr.Deref(lease.Spec.HolderIdentity, "")
	hasExpired := lease.Spec.AcquireTime == nil || time.Since(lease.Spec.AcquireTime.Time) > config.Timeout+turnMargin
	if present != "" && present != config.Node && !hasExpired {
		return fmt.Errorf("it is the turn of node %s", present)
	}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, AcquireTime: new(metav1.NowMicro())}
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}
