package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) status(ctx context.Context, c *call) (*frame, error) {
	reply, err := c.forward(ctx)
	if err != nil {
		return nil, err
	}
	return rewrite(reply, func(status *cri.StatusResponse) error {
		if !status.GetFeatures().GetUserNamespacesHostNetwork() && s.hostnet.Check(ctx, status) == nil {
			if status.Features == nil {
				status.Features = &cri.RuntimeFeatures{}
			}
			status.Features.UserNamespacesHostNetwork = true
		}
		return hideInStatus(status)
	})
}
