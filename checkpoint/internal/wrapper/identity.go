package wrapper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
)

// identityFile is in /dev, which every container has to itself and which is there even under a read-only root.
const identityFile = "cri-shim.json"

// write puts the file into a container whose processes are still stopped.
func writeIdentity(id plan.Identity, pid int, spec *specs.Spec) error {
	if slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool {
		return m.Destination == "/dev" && (m.Type != "tmpfs" || slices.Contains(m.Options, "ro"))
	}) {
		return nil // It is the node's.
	}
	id.Environment = map[string]string{}
	for _, entry := range spec.Process.Env {
		name, value, _ := strings.Cut(entry, "=")
		id.Environment[name] = value
	}
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", pid))
	if err != nil {
		return err
	}
	defer root.Close()
	_ = root.RemoveAll("dev/" + identityFile) // A clone of a clone has its parent's.
	f, err := root.OpenFile("dev/"+identityFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return fmt.Errorf("write /dev/%s: %w", identityFile, err)
	}
	return errors.Join(f.Chmod(0o444), json.NewEncoder(f).Encode(id), f.Close())
}
