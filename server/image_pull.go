package server

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	"github.com/distribution/reference"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/server/pulls"
)

// pulled is containerd's answer, which several callers may share.
type pulled struct {
	reply           []byte
	header, trailer metadata.MD
}

func (s *Server) pullImage(ctx context.Context, c *call, req *cri.PullImageRequest) (*frame, error) {
	if err := refuseTwin(req.GetImage().GetRuntimeHandler()); err != nil {
		return nil, err
	}
	described, err := describePull(ctx, req)
	if err != nil {
		return nil, err
	}
	// The pull may outlive this call, and so its buffers.
	request := bytes.Clone(c.request.bytes())
	result, err := s.pulls.Do(ctx, described, func(ctx context.Context) (p pulled, err error) {
		var reply frame
		defer reply.free()
		err = s.containerd.Conn.Invoke(outgoing(ctx), c.method, frameOf(request), &reply, rawFrames, grpc.Header(&p.header), grpc.Trailer(&p.trailer))
		p.reply = reply.data.Materialize()
		return p, err
	})
	c.setMetadata(result.header, result.trailer)
	return frameOf(result.reply), err
}

func describePull(ctx context.Context, req *cri.PullImageRequest) (pulls.Request, error) {
	described := pulls.Request{Image: "(invalid)", Namespace: req.GetSandboxConfig().GetMetadata().GetNamespace()}
	// An invalid name is containerd's to refuse. It may hold a password, so it is never logged.
	if name, err := reference.ParseDockerRef(req.GetImage().GetImage()); err == nil {
		described.Image = name.String()
		described.Registry = strings.ToLower(reference.Domain(name))
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(sharedPart(req))
	// Metadata such as a lease affects the pull. These keys differ from call to call, and do not.
	md, _ := metadata.FromIncomingContext(ctx)
	for _, key := range []string{"traceparent", "tracestate", "baggage", "grpc-trace-bin", "user-agent", ":authority"} {
		delete(md, key)
	}
	described.Key = sha256.Sum256(fmt.Appendf(nil, "%q %q", encoded, map[string][]string(md)))
	return described, err
}

// sharedPart is a request without what differs from pod to pod and is known not to affect
// the pull. kubelet sends the pod's configuration and, on the image, its
// annotations; containerd reads only its own annotations there. Unknown fields stay.
func sharedPart(req *cri.PullImageRequest) *cri.PullImageRequest {
	shared := proto.CloneOf(req)
	shared.SandboxConfig = &cri.PodSandboxConfig{Annotations: shared.GetSandboxConfig().GetAnnotations()}
	shared.SandboxConfig.ProtoReflect().SetUnknown(req.GetSandboxConfig().ProtoReflect().GetUnknown())
	for _, annotations := range []map[string]string{shared.GetImage().GetAnnotations(), shared.GetSandboxConfig().GetAnnotations()} {
		maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.Contains(key, "containerd") })
	}
	return shared
}
