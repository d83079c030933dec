package server

import (
	"bytes"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// explainExit decodes only a status that may have containerd's reason for a failed container.
func (s *Server) explainExit(f *frame) (*frame, error) {
	if !bytes.Contains(f.bytes(), []byte("Error")) {
		return f, nil
	}
	return rewrite(f, func(reply *cri.ContainerStatusResponse) error {
		s.checkpoints.restorer.ExplainExit(reply.GetStatus())
		return nil
	})
}
