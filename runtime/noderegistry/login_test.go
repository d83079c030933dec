package noderegistry

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	kubeletconfig "k8s.io/kubelet/config/v1"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/cri-shim/cri-shim/internal/kubelet"
)

func TestPatternsMatchAsInKubelet(t *testing.T) {
	const image = "123.dkr.ecr.eu-west-1.cloud.example/team/checkpoints"
	for pattern, want := range map[string]bool{
		"*.dkr.ecr.*.cloud.example":       true,
		"*.dkr.ecr.*.cloud.example/team":  true,
		"*.dkr.ecr.*.cloud.example/other": false,
		"*.dkr.ecr.*.cloud.example:5000":  false,
		"*.cloud.example":                 false,
		"*.dkr.ecr.*.cloud.example.cn":    false,
	} {
		require.Equal(t, want, matches(pattern, image), pattern)
	}
}

func TestAProviderGetsKubeletsRequestAndItsClosestLoginWins(t *testing.T) {
	dir := t.TempDir()
	const config = `{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [{name: cloud,
  apiVersion: credentialprovider.kubelet.k8s.io/v1beta1, matchImages: ["*.example"], defaultCacheDuration: 1h, args: [node]}]}`
	const script = `#!/bin/sh
cat >"${0%/*}/request"
echo '{'$LIFETIME' "auth": {"*.example": {"username": "any"}, "a.example/team": {"username": "'$1'", "password": "secret"}, "b.example": {}}}'`
	require.NoError(t, os.WriteFile(dir+"/providers.yaml", []byte(config), 0o600))
	require.NoError(t, os.WriteFile(dir+"/cloud", []byte(script), 0o700))
	providers, err := readProviders(dir)
	require.NoError(t, err)
	require.Len(t, providers, 1)
	provider := providers[0]
	sources := kubelet.LoginSources{ProviderDir: dir, Environment: os.Environ()}

	provided, err := runProvider(t.Context(), provider, sources, "a.example/team/shop")
	require.NoError(t, err)
	require.Equal(t, auth.Credential{Username: "node", Password: "secret"}, provided.login)
	require.Equal(t, time.Hour, time.Until(provided.expires).Round(time.Hour))
	request, err := os.ReadFile(dir + "/request")
	require.NoError(t, err)
	require.JSONEq(t, `{"apiVersion": "credentialprovider.kubelet.k8s.io/v1beta1", "kind": "CredentialProviderRequest", "image": "a.example/team/shop"}`, string(request))

	provider.Env = []kubeletconfig.ExecEnvVar{{Name: "LIFETIME", Value: `"cacheDuration": "0s",`}}
	provided, err = runProvider(t.Context(), provider, sources, "a.example/team/shop")
	require.NoError(t, err)
	require.False(t, provided.expires.After(time.Now()), "the provider has asked for no caching")

	provider.Env[0].Value = "malformed"
	_, err = runProvider(t.Context(), provider, sources, "a.example/team/shop")
	require.EqualError(t, err, "kubelet's credential provider cloud gives no valid answer")
}
