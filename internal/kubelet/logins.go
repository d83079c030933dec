package kubelet

import (
	"cmp"
	"os"
	"path/filepath"
)

// LoginSources are where kubelet gets the node's logins for registries. None need exist.
type LoginSources struct {
	DockerConfig   string
	ProviderConfig string
	ProviderDir    string
	// Environment is kubelet's, which its providers inherit.
	Environment []string
}

// FindLoginSources goes by the running kubelet's flags. Without such a process it gives the defaults of k3s and RKE2.
func FindLoginSources() (LoginSources, error) {
	sources := LoginSources{
		DockerConfig:   "/var/lib/kubelet/config.json",
		ProviderConfig: "/var/lib/rancher/credentialprovider/config.yaml",
		ProviderDir:    "/var/lib/rancher/credentialprovider/bin",
		Environment:    os.Environ(),
	}
	process, err := findProcess()
	if process == nil {
		return sources, err
	}
	// Either is empty if kubelet has just ended.
	args, _ := process.CmdLine()
	sources.Environment, _ = process.Environ()
	sources.DockerConfig = filepath.Join(cmp.Or(FlagValue(args, "--root-dir"), "/var/lib/kubelet"), "config.json")
	sources.ProviderConfig = FlagValue(args, "--image-credential-provider-config")
	sources.ProviderDir = FlagValue(args, "--image-credential-provider-bin-dir")
	return sources, nil
}
