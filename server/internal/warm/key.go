package warm

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// The parts of a key that are in a checkpoint's name. A change to any other finds
// the old checkpoint, and so can be named as the reason for a cold start.
const (
	imagePart   = "image"
	commandPart = "command"
	limitsPart  = "CPU or memory limit"
)

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// digestOf goes through JSON, which unlike protobuf's encoding is the same in every release.
func digestOf[T any](value T) string {
	encoded, _ := json.Marshal(value) // No type here can fail.
	return digest(string(encoded))
}

// templateKey is the same for the pods of one template.
func templateKey(pod *cri.PodSandboxConfig) string {
	labels := maps.Clone(pod.GetLabels())
	for _, key := range []string{"pod-template-hash", "controller-revision-hash"} {
		if hash := labels[key]; hash != "" {
			return digest(pod.GetMetadata().GetNamespace(), key, hash)
		}
	}
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return strings.HasPrefix(key, "io.kubernetes.pod.") || strings.HasPrefix(key, "batch.kubernetes.io/") || key == "job-name" || key == "controller-uid"
	})
	return digest(pod.GetMetadata().GetNamespace(), digestOf(labels), pod.GetAnnotations()[automaticKey])
}

// automaticName can use only the first container, as kubelet has shown no other by then.
func automaticName(template, mounted, container string, key podstate.Key) string {
	return store.AutomaticPrefix + digest(template, mounted, container, key[imagePart], key[commandPart], key[limitsPart])
}

func (r request) keyOf(ctr *runtime.Container, imageID string) podstate.Key {
	limits := proto.CloneOf(ctr.Config.GetLinux().GetResources())
	if limits != nil { // These depend on the node.
		limits.OomScoreAdj = 0
		limits.CpusetCpus = ""
		limits.CpusetMems = ""
		limits.MemorySwapLimitInBytes = 0
		limits.Unified = nil
		limits.HugepageLimits = slices.DeleteFunc(limits.HugepageLimits, func(l *cri.HugepageLimit) bool { return l.GetLimit() == 0 })
	}
	key := podstate.Key{
		imagePart:          digest(imageID),
		limitsPart:         digestOf(limits),
		commandPart:        digest(slices.Concat([]string{ctr.Spec.Process.Cwd}, ctr.Spec.Process.Args)...),
		"security context": digestOf(ctr.Config.GetLinux().GetSecurityContext()),
	}
	var environment []string
	for _, env := range ctr.Config.GetEnvs() {
		environment = append(environment, env.GetKey()+"="+string(env.GetValue()))
	}
	for _, entry := range r.fixed(environment) {
		name, _, _ := strings.Cut(entry, "=")
		key[fmt.Sprintf("environment variable %q", name)] = digest(entry)
	}
	for _, m := range ctr.Config.GetMounts() {
		key[fmt.Sprintf("mount %q", m.GetContainerPath())] = digest(fmt.Sprint(m.GetReadonly()), m.GetImage().GetImage())
	}
	return key
}

// firstDifference names the first part in which two keys differ, or returns "".
func firstDifference(a, b podstate.Key) string {
	for _, part := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b))))) {
		if a[part] != b[part] {
			return part
		}
	}
	return ""
}
