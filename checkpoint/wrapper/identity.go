package wrapper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
)

// These are in /dev, which every container has to itself and which is there even under a read-only root.
const (
	// privateIdentityFile has the whole environment, and so is as closed as /proc/1/environ.
	privateIdentityFile = "cri-shim.json"
	// publicIdentityFile has only the variables that the pod's author has declared to differ.
	publicIdentityFile = "cri-shim-public.json"
)

// identity tells a restored process what it has become.
type identity struct {
	Version int `json:"version"`
	plan.Identity
	Environment map[string]string `json:"environment,omitempty"`
}

func (r *restore) writeIdentity(context.Context) error {
	table, err := mounts.NewTable(r.spec, r.containerPlan.MountPoints)
	if err != nil {
		return err
	}
	if !isOwnTmpfs(table, privateIdentityFile) || !isOwnTmpfs(table, publicIdentityFile) {
		return nil
	}
	dev, err := openDev(r.pid)
	if err != nil {
		return fmt.Errorf("open the container's /dev: %w", err)
	}
	defer dev.Close()

	private := identity{Version: 1, Identity: r.podPlan.Identity, Environment: map[string]string{}}
	public := identity{Version: 1, Identity: r.podPlan.Identity, Environment: map[string]string{}}
	for _, entry := range r.spec.Process.Env {
		name, value, _ := strings.Cut(entry, "=")
		private.Environment[name] = value
		if slices.Contains(r.containerPlan.PublicVariables, name) {
			public.Environment[name] = value
		}
	}
	return errors.Join(private.write(dev, privateIdentityFile, 0o400, r.spec.Process.User), public.write(dev, publicIdentityFile, 0o444, specs.User{}))
}

func (id identity) write(dev *os.Root, name string, mode fs.FileMode, owner specs.User) error {
	_ = dev.RemoveAll(name) // A clone of a clone has its parent's.
	f, err := dev.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("write /dev/%s: %w", name, err)
	}
	return errors.Join(f.Chmod(mode), f.Chown(int(owner.UID), int(owner.GID)), json.NewEncoder(f).Encode(id), f.Close())
}
