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
	"github.com/cri-shim/cri-shim/internal/kubelet"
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

// The kinds of part of which a key may have several.
const (
	variablePart = "environment variable"
	mountPart    = "mount"
	volumePart   = "volume"
)

func namedPart(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// digestOf goes through JSON, which unlike protobuf's encoding is the same in every release.
func digestOf[T any](value T) string {
	encoded, _ := json.Marshal(value) // No type here can fail.
	return digest(string(encoded))
}

// templateKey is the same for the pods that can share a checkpoint.
func templateKey(pod *cri.PodSandboxConfig) string {
	own := ordinalOf(pod)
	if own == (ordinal{}) {
		return revisionKey(pod)
	}
	return digest(revisionKey(pod), own.statefulPod, own.jobIndex)
}

// revisionKey is the same for the pods of one revision of a workload.
func revisionKey(pod *cri.PodSandboxConfig) string {
	labels := maps.Clone(pod.GetLabels())
	for _, key := range []string{"pod-template-hash", "controller-revision-hash"} {
		if hash := labels[key]; hash != "" {
			return digest(pod.GetMetadata().GetNamespace(), key, hash)
		}
	}
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return strings.HasPrefix(key, "io.kubernetes.pod.") || strings.HasPrefix(key, "batch.kubernetes.io/") || key == "job-name" || key == "controller-uid"
	})
	parts := []string{pod.GetMetadata().GetNamespace(), digestOf(labels), pod.GetAnnotations()[automaticKey]}
	// Only a pod without the hooks has this part, so that the keys of checkpoints in format version 1 stay.
	if !wantsRuntimeHooks(pod) {
		parts = append(parts, hooksKey)
	}
	return digest(parts...)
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
	security := proto.CloneOf(ctr.Config.GetLinux().GetSecurityContext())
	if security != nil {
		security.MaskedPaths = kubelet.WithoutCPUMasks(security.MaskedPaths)
	}
	key := podstate.Key{
		imagePart:          digest(imageID),
		limitsPart:         digestOf(limits),
		commandPart:        digest(slices.Concat([]string{ctr.Spec.Process.Cwd}, ctr.Spec.Process.Args)...),
		"security context": digestOf(security),
	}
	maps.Copy(key, r.environmentKey(ctr.Config))
	for _, m := range ctr.Config.GetMounts() {
		key[namedPart(mountPart, m.GetContainerPath())] = digest(fmt.Sprint(m.GetReadonly()), m.GetImage().GetImage())
	}
	return key
}

// environmentKey has a part for each variable that must be the same in a clone.
func (r request) environmentKey(config *cri.ContainerConfig) podstate.Key {
	var environment []string
	for _, env := range config.GetEnvs() {
		environment = append(environment, env.GetKey()+"="+string(env.GetValue()))
	}
	key := podstate.Key{}
	for _, entry := range r.fixed(environment) {
		name, _, _ := strings.Cut(entry, "=")
		key[namedPart(variablePart, name)] = digest(entry)
	}
	return key
}
