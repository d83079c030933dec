package identity

import (
	"bytes"
	"encoding/base64"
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

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

// maxMountedBytes bounds what is read of a pod's Secrets and ConfigMaps, each of which has at most 1 MiB.
const maxMountedBytes = 256 << 20

// PodDir finds kubelet's directory for the pod, from which it mounts something into every container.
func PodDir(ctr *runtime.Container, uid string) string {
	for _, m := range ctr.Config.GetMounts() {
		if root, _, ok := strings.Cut(m.GetHostPath(), "/pods/"+uid+"/"); ok {
			return filepath.Join(root, "pods", uid)
		}
	}
	return ""
}

// The API server gives the volume of the default token a random name.
var tokenVolume = regexp.MustCompile(`^(kube-api-access)-[a-z0-9]{5}$`)

// MountedDigest sums up the pod's Secrets, ConfigMaps and downward-API files. kubelet has written them all before the first container.
func MountedDigest(request podspec.Request, podDir string) (string, error) {
	sums, err := MountedVolumes(request, podDir)
	return digest(slices.Sorted(maps.Values(sums))...), err
}

// MountedVolumes has a digest of each volume that kubelet fills and that must be the same in a clone, by name.
func MountedVolumes(request podspec.Request, podDir string) (map[string]string, error) {
	sums := map[string]string{}
	budget := int64(maxMountedBytes)
	for _, kind := range []string{"secret", "configmap", "projected", "downward-api"} {
		dir := filepath.Join(podDir, "volumes", "kubernetes.io~"+kind)
		volumes, err := os.ReadDir(dir)
		if podDir == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			name := tokenVolume.ReplaceAllString(v.Name(), "$1")
			if slices.Contains(request.OwnVolumes(), name) {
				continue
			}
			sum, err := sumVolume(filepath.Join(dir, v.Name()), kind == "projected", &budget)
			if err != nil {
				return nil, fmt.Errorf("read volume %q: %w", v.Name(), err)
			}
			sums[name] = digest(kind, name, sum)
		}
	}
	return sums, nil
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
	const maxFileBytes = 4 << 20
	f, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	*budget -= int64(len(content))
	if *budget < 0 || len(content) > maxFileBytes {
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
