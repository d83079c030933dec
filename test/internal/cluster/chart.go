package cluster

import (
	"errors"
	"fmt"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
)

// Chart returns the directory of the Helm chart.
func Chart() (string, error) {
	repository, err := findRepository()
	return filepath.Join(repository, "packaging/chart"), err
}

// AgentImage reads what `make image` has written.
func AgentImage() (v1.ImageIndex, error) {
	repository, err := findRepository()
	if err != nil {
		return nil, err
	}
	return ReadAgentImage(filepath.Join(repository, "dist/image"))
}

// ReadAgentImage reads a directory like the one that `make image` writes.
func ReadAgentImage(dir string) (v1.ImageIndex, error) {
	outer, err := ocilayout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, fmt.Errorf("read the agent's image; run `make image`: %w", err)
	}
	manifest, err := outer.IndexManifest()
	if err != nil || len(manifest.Manifests) != 1 {
		return nil, errors.Join(err, fmt.Errorf("%s must have one index; run `make image`", dir))
	}
	return outer.ImageIndex(manifest.Manifests[0].Digest)
}
