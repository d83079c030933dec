package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// filePath admits the places that the format has and nothing else. No part of a
// match can be "..", empty or absolute.
var filePath = regexp.MustCompile(`^(pod\.json|volumes/\d{1,4}\.(tar|init\.json)|containers/\d{1,3}/(checkpoint/)?[a-z0-9][a-z0-9._-]{0,99})$`)

// Damaged reports a checkpoint that is not what was written.
func Damaged(err error) error {
	return fault.New(codes.DataLoss, "the checkpoint is damaged: %w; copy it again or take a new one", err)
}

func parseManifest(data []byte) (*Manifest, error) {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, Damaged(fmt.Errorf("%s: %w", ManifestFile, err))
	}
	if header.Version < 1 || header.Version > Version {
		return nil, fault.New(codes.FailedPrecondition, "the checkpoint has format version %d and this cri-shim reads versions 1 to %d; upgrade cri-shim", header.Version, Version)
	}
	var m Manifest
	err := json.Unmarshal(data, &m)
	if err == nil {
		err = m.validate()
	}
	if err != nil {
		return nil, Damaged(fmt.Errorf("%s: %w", ManifestFile, err))
	}
	return &m, nil
}

func (m *Manifest) validate() error {
	switch {
	case len(m.Containers) == 0 || len(m.Containers) > MaxContainers:
		return fmt.Errorf("%d containers, where 1 to %d are allowed", len(m.Containers), MaxContainers)
	case len(m.Volumes) > maxVolumes:
		return fmt.Errorf("%d volumes, over the limit of %d", len(m.Volumes), maxVolumes)
	case len(m.Files) > maxFiles:
		return fmt.Errorf("%d files, over the limit of %d", len(m.Files), maxFiles)
	}
	return errors.Join(m.validateNames(), m.validateFiles())
}

func (m *Manifest) validateNames() error {
	names := map[string]bool{}
	for _, c := range m.Containers {
		if c.Name == "" || names[c.Name] {
			return fmt.Errorf("container name %q is empty or repeated", c.Name)
		}
		names[c.Name] = true
	}
	for _, v := range m.Volumes {
		if len(v.Mounts) == 0 {
			return fmt.Errorf("volume %q is mounted nowhere", v.Name)
		}
		for _, mount := range v.Mounts {
			if !names[mount.Container] {
				return fmt.Errorf("volume %q is mounted in the unknown container %q", v.Name, mount.Container)
			}
		}
	}
	return nil
}

func (m *Manifest) validateFiles() error {
	paths := map[string]bool{}
	for _, f := range m.Files {
		if !filePath.MatchString(f.Path) || paths[f.Path] {
			return fmt.Errorf("file path %.200q is not allowed or is repeated", f.Path)
		}
		if f.Size < 0 || f.Size > maxFileBytes || len(f.Checksums) != chunkCount(f.Size) {
			return fmt.Errorf("file %s has size %d and %d checksums", f.Path, f.Size, len(f.Checksums))
		}
		paths[f.Path] = true
	}
	return nil
}
