package server

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestWhichPullsMerge(t *testing.T) {
	type request = cri.PullImageRequest
	key := func(edit func(*request), md ...string) [32]byte {
		req := &request{Image: &cri.ImageSpec{Image: "redis"}, Auth: &cri.AuthConfig{Password: "a"}, SandboxConfig: &cri.PodSandboxConfig{}}
		edit(req)
		described, err := describePull(metadata.NewIncomingContext(t.Context(), metadata.Pairs(md...)), req)
		require.NoError(t, err)
		require.Equal(t, "docker.io", described.Registry)
		return described.Key
	}
	same := func(*request) {}
	require.Equal(t, key(same), key(func(r *request) {
		r.SandboxConfig.Metadata = &cri.PodSandboxMetadata{Name: "another", Namespace: "elsewhere"}
		r.Image.Annotations = map[string]string{"kubernetes.io/config.seen": "later"}
	}, "traceparent", "another"))

	require.NotEqual(t, key(same), key(same, "containerd-lease", "mine"))
	for name, edit := range map[string]func(*request){
		"image":          func(r *request) { r.Image.Image = "redis:7" },
		"password":       func(r *request) { r.Auth.Password = "b" },
		"no credentials": func(r *request) { r.Auth = nil },
		"handler":        func(r *request) { r.Image.RuntimeHandler = "kata" },
		"handler annotation": func(r *request) {
			r.SandboxConfig.Annotations = map[string]string{"io.containerd.cri.runtime-handler": "kata"}
		},
		"unknown field": func(r *request) { r.Image.ProtoReflect().SetUnknown(unknownField(nil)) },
	} {
		require.NotEqual(t, key(same), key(edit), name)
	}
}
