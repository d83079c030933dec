package warm

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/runtime"
)

// maxMounted bounds what is read of a pod's Secrets and ConfigMaps, each of which has at most 1 MiB.
const maxMounted = 256 << 20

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

// family is the same for the pods of one template.
func family(pod *cri.PodSandboxConfig) string {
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
func automaticName(family, mounted, container string, key store.Key) string {
	return store.AutomaticPrefix + digest(family, mounted, container, key[imagePart], key[commandPart], key[limitsPart])
}

func (r request) keyOf(ctr *runtime.Container, imageID string) store.Key {
	limits := proto.CloneOf(ctr.Config.GetLinux().GetResources())
	if limits != nil { // These depend on the node.
		limits.OomScoreAdj, limits.CpusetCpus, limits.CpusetMems, limits.MemorySwapLimitInBytes, limits.Unified = 0, "", "", 0, nil
		limits.HugepageLimits = slices.DeleteFunc(limits.HugepageLimits, func(l *cri.HugepageLimit) bool { return l.GetLimit() == 0 })
	}
	key := store.Key{
		imagePart: digest(imageID), limitsPart: digestOf(limits),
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

// difference names the first part in which two keys differ, or returns "".
func difference(a, b store.Key) string {
	for _, part := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b))))) {
		if a[part] != b[part] {
			return part
		}
	}
	return ""
}

// podDir finds kubelet's directory for the pod, from which it mounts something into every container.
func podDir(ctr *runtime.Container, uid string) string {
	for _, m := range ctr.Config.GetMounts() {
		if root, _, ok := strings.Cut(m.GetHostPath(), "/pods/"+uid+"/"); ok {
			return filepath.Join(root, "pods", uid)
		}
	}
	return ""
}

// The API server gives the volume of the default token a random name.
var tokenVolume = regexp.MustCompile(`^(kube-api-access)-[a-z0-9]{5}$`)

// mounted sums up the pod's Secrets and ConfigMaps. kubelet has written them all before the first container.
func (r request) mounted(podDir string) (string, error) {
	var sums []string
	budget := int64(maxMounted)
	for _, kind := range []string{"secret", "configmap", "projected"} {
		dir := filepath.Join(podDir, "volumes", "kubernetes.io~"+kind)
		volumes, err := os.ReadDir(dir)
		if podDir == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", err
		}
		for _, v := range volumes {
			if name := tokenVolume.ReplaceAllString(v.Name(), "$1"); !slices.Contains(r.mayDiffer, "volume:"+name) {
				sum, err := sumVolume(filepath.Join(dir, v.Name()), kind == "projected", &budget)
				if err != nil {
					return "", fmt.Errorf("read volume %q: %w", v.Name(), err)
				}
				sums = append(sums, digest(kind, name, sum))
			}
		}
	}
	return digest(slices.Sorted(slices.Values(sums))...), nil
}

func sumVolume(dir string, mayHaveTokens bool, budget *int64) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	// kubelet changes a volume by pointing this link at a new directory.
	current, err := root.Readlink("..data")
	if err != nil {
		current = "."
	}
	var sums []string
	err = fs.WalkDir(root.FS(), current, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := readWithin(root, name, budget)
		if account, ok := tokenAccount(content); ok && mayHaveTokens {
			content = account
		}
		sums = append(sums, digest(strings.TrimPrefix(name, current+"/"), string(content)))
		return err
	})
	return digest(sums...), err
}

func readWithin(root *os.Root, name string, budget *int64) ([]byte, error) {
	const maxFile = 4 << 20
	f, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if *budget -= int64(len(content)); *budget < 0 || len(content) > maxFile {
		return nil, errors.New("the pod's Secrets and ConfigMaps are over the limit of 256 MiB, or a file over that of 4 MiB")
	}
	return content, err
}

// tokenAccount returns what stays the same when a pod's service-account token is renewed.
func tokenAccount(content []byte) ([]byte, bool) {
	parts := bytes.SplitN(content, []byte("."), 4)
	if len(parts) != 3 {
		return nil, false
	}
	var claims struct {
		Subject    string          `json:"sub"`
		Audience   json.RawMessage `json:"aud"`
		Kubernetes json.RawMessage `json:"kubernetes.io"`
	}
	payload, err := base64.RawURLEncoding.AppendDecode(nil, parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Kubernetes == nil {
		return nil, false
	}
	return append([]byte(claims.Subject), claims.Audience...), true
}
