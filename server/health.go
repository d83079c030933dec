package server

import (
	"context"

	"github.com/cri-shim/cri-shim/runtime"
)

const healthMethod = "/crishim.v1.Health/Check"

// CheckHealth makes a call that a working server answers without containerd.
func CheckHealth(ctx context.Context, self *runtime.Client) error {
	return self.Conn.Invoke(ctx, healthMethod, frameOf(nil), new(frame), rawFrames)
}

// health takes each lock that CRI calls take, so that a deadlock fails the check.
func (s *Server) health(ctx context.Context, _ *call) (*frame, error) {
	leave, err := s.checkpoints.Enter(ctx, "")
	if err != nil {
		return nil, err
	}
	leave()
	s.pulls.Load()
	s.sizes.IDs()
	return frameOf(nil), nil
}

// PullLoad returns how many image pulls run and how many wait.
func (s *Server) PullLoad() (running, waiting int) { return s.pulls.Load() }
