//go:build cluster

package cluster

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// object is a Kubernetes object or a part of one. It is not typed, because the module does not depend on Kubernetes' API.
type object = map[string]any

// part returns the object at a path, which must exist.
func part(o object, path ...string) object {
	for _, key := range path {
		o = o[key].(object)
	}
	return o
}

// manifest is the objects of a file, which has one Deployment.
type manifest struct {
	t       testing.TB
	objects []object
}

// readManifest changes what this cluster must: the images' registry, and the node, as there is no scheduler.
func readManifest(t testing.TB, path string) manifest {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	m := parseManifest(t, strings.ReplaceAll(string(content), "registry.example/", node.DefaultRegistry+"/"))
	m.podSpec()["nodeName"] = "test"
	return m
}

func parseManifest(t testing.TB, text string) manifest {
	m := manifest{t: t}
	for document := range strings.SplitSeq(text, "\n---\n") {
		var parsed object
		require.NoError(t, yaml.Unmarshal([]byte(document), &parsed))
		m.objects = append(m.objects, parsed)
	}
	return m
}

func toYAML(t testing.TB, objects ...object) string {
	var documents []string
	for _, o := range objects {
		document, err := yaml.Marshal(o)
		require.NoError(t, err)
		documents = append(documents, string(document))
	}
	return strings.Join(documents, "---\n")
}

func (m manifest) find(kind string) object {
	i := slices.IndexFunc(m.objects, func(o object) bool { return o["kind"] == kind })
	require.GreaterOrEqual(m.t, i, 0, "the manifest has no %s", kind)
	return m.objects[i]
}

func (m manifest) name() string { return part(m.find("Deployment"), "metadata")["name"].(string) }

func (m manifest) podSpec() object { return part(m.find("Deployment"), "spec", "template", "spec") }

// resolve stands in for DNS and kube-proxy, which this cluster lacks.
func (m manifest) resolve(host, ip string) {
	m.podSpec()["hostAliases"] = []object{{"ip": ip, "hostnames": []string{host}}}
}

// coldCopy returns the Deployment alone, under another name, and with no pods and no annotations.
func (m manifest) coldCopy() manifest {
	cold := parseManifest(m.t, toYAML(m.t, m.find("Deployment")))
	name := m.name() + "-cold"
	part(cold.find("Deployment"), "metadata")["name"] = name
	spec := part(cold.find("Deployment"), "spec")
	spec["replicas"] = 0
	spec["selector"] = object{"matchLabels": object{"app": name}}
	part(spec, "template")["metadata"] = object{"labels": object{"app": name}}
	return cold
}

// deploy applies the manifest, and deletes its objects afterwards.
func (m manifest) deploy(ask func(ip string) (string, error)) *deployment {
	text := toYAML(m.t, m.objects...)
	apply(m.t, text)
	m.t.Cleanup(func() {
		_, err := tryKubectl(context.Background(), text, "delete", "-f", "-")
		require.NoError(m.t, err)
		_, err = tryKubectl(context.Background(), "", "wait", "--for=delete", "--timeout=2m", "pod", "--selector", "app="+m.name())
		require.NoError(m.t, err)
	})
	return &deployment{t: m.t, name: m.name(), ask: ask}
}
