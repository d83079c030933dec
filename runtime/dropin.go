package runtime

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
)

const dropInHeader = `# Written by "cri-shim containerd-config". It gives each runc handler twins whose
# OCI runtime is cri-shim; only pods that need cri-shim's help run on a twin.
# Write it again after changing a handler or moving cri-shim.

`

// DropIn is a containerd configuration file that adds the twin handlers.
type DropIn struct {
	TOML []byte
	// Imports are the patterns by which containerd finds drop-ins. Without one
	// that matches, it never reads this file.
	Imports []string
	// Version is that of the configuration file's format.
	Version int
}

// NewDropIn derives the drop-in from containerd's configuration file, which may
// be absent. binary is the path of cri-shim, and stateDir its state directory.
// Each handler gets the twin for restores, and one of each further variant.
func NewDropIn(configPath, binary, stateDir string, variants ...Variant) (*DropIn, error) {
	config, err := loadConfig(configPath)
	if err != nil {
		return nil, err
	}
	twins := table{}
	for name := range config.runtimes {
		original := config.runtimes.child(name)
		runc := cmp.Or(original.child("options").text("BinaryName"), "runc")
		if IsTwin(name) || !isRunc(original.text("runtime_type"), runc) {
			continue
		}
		for _, v := range append([]Variant{{}}, variants...) {
			if twins[name+v.suffix()], err = twinOf(original, binary, twinRoot{runc, stateDir, v.Name}, v); err != nil {
				return nil, err
			}
		}
	}
	if len(twins) == 0 {
		return nil, fmt.Errorf("%s has no runtime handler that runs runc", configPath)
	}
	// containerd 2.2 cannot read version 4, and 2.4 migrates older files.
	version := min(config.version, 3)
	body, err := toml.Marshal(table{
		"version": version,
		"plugins": table{criPlugin(version): table{"containerd": table{"runtimes": twins}}},
	})
	if err != nil {
		return nil, err
	}
	return &DropIn{append([]byte(dropInHeader), body...), config.imports, config.version}, nil
}

func twinOf(original table, binary string, root twinRoot, v Variant) (_ table, err error) {
	options := original.child("options").without("BinaryName", "Root")
	options["BinaryName"] = binary
	options["Root"], err = root.path()
	twin := original.without("options")
	twin["options"] = options
	if v.CNIDir != "" {
		twin["cni_conf_dir"] = filepath.Join(root.stateDir, v.CNIDir)
	}
	return twin, err
}
