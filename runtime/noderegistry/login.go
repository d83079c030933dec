package noderegistry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1"
	credentialprovider "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
	"k8s.io/utils/ptr"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/internal/kubelet"
)

// providerTimeout is kubelet's.
const providerTimeout = time.Minute

type cachedLogin struct {
	login   auth.Credential
	expires time.Time
}

// providedLogins spares a cloud's API a call for each pod. It has an entry for each repository, so for each namespace at most.
var providedLogins = struct {
	sync.Mutex
	byImage map[string]cachedLogin
}{byImage: map[string]cachedLogin{}}

// KubeletLogin returns the login that kubelet would use for a repository, or an empty one.
func KubeletLogin(ctx context.Context, host, repository string) (auth.Credential, error) {
	image := host + "/" + repository
	providedLogins.Lock()
	cached := providedLogins.byImage[image]
	providedLogins.Unlock()
	if time.Now().Before(cached.expires) {
		return cached.login, nil
	}

	sources, err := kubelet.FindLoginSources()
	if err != nil {
		return auth.EmptyCredential, err
	}
	file, err := credentials.NewFileStore(sources.DockerConfig)
	if err != nil {
		return auth.EmptyCredential, fmt.Errorf("%s is not a Docker configuration", sources.DockerConfig)
	}
	login, err := credentials.Credential(file)(ctx, host)
	if err != nil {
		// The library's error may quote the login.
		return auth.EmptyCredential, fmt.Errorf("the login for %s in %s is malformed", host, sources.DockerConfig)
	}
	if login != auth.EmptyCredential {
		return login, nil
	}
	providers, err := readProviders(sources.ProviderConfig)
	if err != nil {
		return auth.EmptyCredential, err
	}
	for _, p := range providers {
		// A checkpoint is the node's business, so there is no service account to offer.
		needsAccount := p.TokenAttributes != nil && ptr.Deref(p.TokenAttributes.RequireServiceAccount, false)
		if needsAccount || !slices.ContainsFunc(p.MatchImages, func(pattern string) bool { return matches(pattern, image) }) {
			continue
		}
		provided, err := runProvider(ctx, p, sources, image)
		if err != nil || provided.login != auth.EmptyCredential {
			providedLogins.Lock()
			providedLogins.byImage[image] = provided
			providedLogins.Unlock()
			return provided.login, err
		}
	}
	return auth.EmptyCredential, nil
}

// readProviders takes a file or a directory of them, which need not exist.
func readProviders(configPath string) (providers []kubeletconfig.CredentialProvider, _ error) {
	paths := []string{configPath}
	info, err := os.Stat(configPath)
	if err != nil {
		return nil, nil //nolint:nilerr // This kubelet has no providers.
	}
	if info.IsDir() {
		paths, _ = filepath.Glob(filepath.Join(configPath, "*"))
		paths = slices.DeleteFunc(paths, func(p string) bool { return !slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(p)) })
	}
	for _, path := range paths {
		var config kubeletconfig.CredentialProviderConfig
		data, err := os.ReadFile(path)
		// The parser's error might quote a secret.
		if err != nil || yaml.Unmarshal(data, &config) != nil {
			return nil, fmt.Errorf("%s is not a configuration of kubelet's credential providers", path)
		}
		providers = append(providers, config.Providers...)
	}
	return providers, nil
}

// runProvider shows nothing of the provider's output, which has the credentials.
func runProvider(ctx context.Context, p kubeletconfig.CredentialProvider, sources kubelet.LoginSources, image string) (cachedLogin, error) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	// The versions of the exec API have the same fields.
	kind := metav1.TypeMeta{APIVersion: p.APIVersion, Kind: "CredentialProviderRequest"}
	request, _ := json.Marshal(credentialprovider.CredentialProviderRequest{TypeMeta: kind, Image: image}) // Strings always encode.
	cmd := exec.CommandContext(ctx, filepath.Join(sources.ProviderDir, filepath.Base(p.Name)), p.Args...)
	cmd.Stdin = bytes.NewReader(request)
	cmd.WaitDelay = time.Second
	cmd.Env = slices.Clone(sources.Environment)
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	out, err := cmd.Output()
	if err != nil {
		return cachedLogin{}, fmt.Errorf("kubelet's credential provider %s: %w", p.Name, err)
	}
	var response credentialprovider.CredentialProviderResponse
	if json.Unmarshal(out, &response) != nil {
		return cachedLogin{}, fmt.Errorf("kubelet's credential provider %s gives no valid answer", p.Name)
	}
	lifetime := cmp.Or(response.CacheDuration, p.DefaultCacheDuration, &metav1.Duration{}).Duration // Without one it is not kept.
	provided := cachedLogin{expires: time.Now().Add(lifetime)}
	// As in kubelet, a longer pattern and one without a wildcard sort later, and win.
	for _, pattern := range slices.Sorted(maps.Keys(response.Auth)) {
		if matches(pattern, image) {
			provided.login = auth.Credential{Username: response.Auth[pattern].Username, Password: response.Auth[pattern].Password}
		}
	}
	return provided, nil
}

// matches is kubelet's rule: each part of the host is a glob, the ports are equal, and the path is a prefix.
func matches(pattern, image string) bool {
	patternHost, patternPath, _ := strings.Cut(pattern, "/")
	host, imagePath, _ := strings.Cut(image, "/")
	patternName, patternPort, _ := strings.Cut(patternHost, ":")
	name, port, _ := strings.Cut(host, ":")
	// A star stops at a slash.
	isMatch, _ := path.Match(strings.ReplaceAll(patternName, ".", "/"), strings.ReplaceAll(name, ".", "/"))
	return isMatch && patternPort == port && strings.HasPrefix(imagePath, patternPath)
}
