package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

func podWith(t *testing.T, spec string) *corev1.Pod {
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {uid: u, annotations: {cri-shim/warm-start: probe}}, spec: {"+spec+"}}"), &pod))
	return &pod
}

func TestDescribePodHasSidecarsAndEachKindOfProbe(t *testing.T) {
	pod := podWith(t, `
		initContainers: [{name: once}, {name: sidecar, restartPolicy: Always, ports: [{name: web, containerPort: 1}], startupProbe: {grpc: {port: 9000, service: db}}}],
		containers: [{name: app, ports: [{name: web, containerPort: 8443}], env: [{name: A, value: b}],
			startupProbe: {exec: {command: [check, "$(A)", "$$(A)", "$(B)"]}, timeoutSeconds: 3},
			readinessProbe: {httpGet: {scheme: HTTPS, port: web, path: "ready?x=1", httpHeaders: [{name: Host, value: shop}]}, initialDelaySeconds: 2}}]`)
	require.Equal(t, &agentapi.Pod{UID: "u", Containers: []agentapi.Container{
		{Name: "sidecar", Startup: &agentapi.Probe{Signal: "grpc:9000/db"}},
		{
			Name:      "app",
			Startup:   &agentapi.Probe{Command: []string{"check", "b", "$(A)", "$(B)"}, Timeout: 3 * time.Second},
			Readiness: &agentapi.Probe{Signal: "https:8443/ready?x=1", Headers: []agentapi.Header{{Name: "Host", Value: "shop"}}, InitialDelay: 2 * time.Second},
		},
	}}, describePod(pod))

	pod.Annotations = nil
	require.Nil(t, describePod(pod))
}

func TestOnePodCannotFillTheRequest(t *testing.T) {
	pod := podWith(t, "containers: [{name: app, env: [{name: A}], readinessProbe: {exec: {}}}]")
	app := &pod.Spec.Containers[0]
	app.Env[0].Value = strings.Repeat("x", 1<<19)
	app.ReadinessProbe.Exec.Command = []string{strings.Repeat("$(A)", 1<<17)}
	require.Equal(t, &agentapi.Pod{UID: "u", IsTooLarge: true}, describePod(pod))
}
