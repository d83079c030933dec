package server

import (
	"context"
	"encoding/json"
	"sync/atomic"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
)

const (
	healthMethod  = "/crishim.v1.Health/Check"
	trafficMethod = "/crishim.v1.Health/Traffic"
)

// CheckHealth makes a call that a working server answers without containerd.
func CheckHealth(ctx context.Context, self *runtime.Client) error {
	return self.Conn.Invoke(ctx, healthMethod, frameOf(nil), new(frame), rawFrames)
}

// Traffic counts the calls that have succeeded, of those that a running kubelet keeps making.
type Traffic struct {
	Status int64 `json:"status"`
	Lists  int64 `json:"lists"`
}

// ReadTraffic asks a server for its Traffic, which shows whether kubelet works through it.
func ReadTraffic(ctx context.Context, self *runtime.Client) (traffic Traffic, _ error) {
	reply := new(frame)
	if err := self.Conn.Invoke(ctx, trafficMethod, frameOf(nil), reply, rawFrames); err != nil {
		return traffic, err
	}
	defer reply.free()
	return traffic, json.Unmarshal(reply.bytes(), &traffic)
}

type trafficCounter struct{ status, lists atomic.Int64 }

func (t *trafficCounter) countSuccess(method string) {
	switch method {
	case cri.RuntimeService_Status_FullMethodName:
		t.status.Add(1)
	case cri.RuntimeService_ListPodSandbox_FullMethodName, cri.RuntimeService_StreamPodSandboxes_FullMethodName:
		t.lists.Add(1)
	}
}

func (t *trafficCounter) report(context.Context, *call) (*frame, error) {
	data, err := json.Marshal(Traffic{Status: t.status.Load(), Lists: t.lists.Load()})
	return frameOf(data), err
}

// health takes each lock that CRI calls take, so that a deadlock fails the check.
func (s *Server) health(ctx context.Context, _ *call) (*frame, error) {
	leave, err := s.checkpoints.capturer.Enter(ctx, "")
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

func (s *Server) isPullingImages() bool {
	running, waiting := s.pulls.Load()
	return running+waiting > 0
}
