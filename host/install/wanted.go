package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/systemd"
)

const (
	header = "# Written by \"cri-shim install\", which also replaces it.\n"
	// criuDir is below the prefix.
	criuDir     = "lib/cri-shim/criu"
	systemdPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxKeyFileBytes is as much as a Secret can hold.
	maxKeyFileBytes = 1 << 20
)

// keyFiles are those that the daemon reads from its directory of keys.
var keyFiles = []string{"age.key", "signing.key", "trusted.pem", "config.json"}

// wantedFiles returns every file of an installation, and the path that the binary has in it.
func (n *node) wantedFiles(ctx context.Context) (files []file, binary string, _ error) {
	program, binary, err := n.programFiles()
	if err != nil {
		return nil, "", err
	}
	keys, err := n.keyFiles()
	if err != nil {
		return nil, "", err
	}
	containerd, err := containerdFiles(n.layout, binary, n.Settings.StateDir)
	if err != nil {
		return nil, "", err
	}
	kubelet, err := n.kubeletFiles(ctx)
	if err != nil {
		return nil, "", err
	}
	isPackaged := len(program) == 0 && hasPackagedUnits(binary)
	return slices.Concat(program, keys, n.configFiles(), n.unitFiles(binary, isPackaged), containerd, kubelet), binary, nil
}

// programFiles are the binary and the CRIU that came with it, unless they are in their place already.
func (n *node) programFiles() (files []file, binary string, _ error) {
	own, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	binary = own
	if n.Prefix != "" {
		binary = filepath.Join(n.Prefix, "bin", "cri-shim")
	}
	if err := checkPlainPaths(binary); err != nil {
		return nil, "", err
	}
	if binary == own {
		return nil, binary, nil
	}
	content, err := os.ReadFile(own)
	if err != nil {
		return nil, "", err
	}
	files = []file{{Path: binary, Role: forBinary, content: content, mode: 0o755}}

	bundle := os.DirFS(filepath.Join(prefixOf(own), criuDir))
	err = fs.WalkDir(bundle, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, infoErr := entry.Info()
		content, readErr := fs.ReadFile(bundle, name)
		if err := errors.Join(infoErr, readErr); err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		files = append(files, file{Path: filepath.Join(n.Prefix, criuDir, name), Role: forNoUnit, content: content, mode: mode})
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) && len(files) == 1 {
		err = nil // This build uses the system's CRIU.
	}
	return files, binary, err
}

func prefixOf(binary string) string { return filepath.Dir(filepath.Dir(binary)) }

// hasPackagedUnits reports whether the binary came with units where systemd finds them. Copies would hide their upgrades.
func hasPackagedUnits(binary string) bool {
	prefix := prefixOf(binary)
	return (prefix == "/usr" || prefix == "/usr/local") && exists(filepath.Join(prefix, "lib/systemd/system", serviceUnit))
}

func (n *node) keyFiles() (files []file, _ error) {
	if n.KeysDir == "" {
		return nil, nil
	}
	if _, err := os.ReadDir(n.KeysDir); err != nil {
		return nil, fmt.Errorf("read the keys: %w", err)
	}
	for _, name := range keyFiles {
		path := filepath.Join(n.KeysDir, name)
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || !info.Mode().IsRegular() || info.Size() > maxKeyFileBytes {
			return nil, fmt.Errorf("%s must be a file of at most 1 MiB", path)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files = append(files, file{Path: filepath.Join(n.Settings.WarmStarts.Remote.KeysDir, name), Role: forNoUnit, content: content, mode: 0o600})
	}
	remote := n.Settings.WarmStarts.Remote
	if remote.Repository != "" {
		remote.KeysDir = n.KeysDir
		return files, remote.CheckKeys()
	}
	return files, nil
}

// configFiles has the file that the settings came from, with the layout's socket added, so that every command finds that.
func (n *node) configFiles() []file {
	content := n.Settings.FileContent()
	if n.Settings.Containerd != defaultContainerdSocket && !n.Settings.IsInFile("containerd") {
		content = fmt.Appendf(content, "\ncontainerd = %q\n", n.Settings.Containerd)
	}
	if len(content) == 0 {
		return nil
	}
	return []file{{Path: settings.DefaultFile, Role: forDaemon, content: content, mode: 0o644, isOperators: !n.Settings.HasOtherFile()}}
}

// unitFiles enables nothing. kubelet's drop-in pulls the units in, so they come and go with that one file.
func (n *node) unitFiles(binary string, isPackaged bool) (files []file) {
	if !isPackaged {
		service, socket := systemd.Units(binary)
		files = append(files, unitFile(serviceUnit, forDaemon, service), unitFile(socketUnit, forSocket, socket))
	}
	if n.layout.BinDir != "" {
		text := fmt.Sprintf("[Service]\nEnvironment=PATH=%s:%s\n", n.layout.BinDir, systemdPath)
		files = append(files, unitFile(serviceUnit+".d/10-install.conf", forDaemon, text))
	}
	if n.Settings.Listen != settings.New().Listen {
		text := fmt.Sprintf("[Socket]\nListenStream=\nListenStream=%s\n", n.Settings.Listen)
		files = append(files, unitFile(socketUnit+".d/10-install.conf", forSocket, text))
	}
	return files
}

func unitFile(name string, role role, text string) file {
	return file{Path: filepath.Join(unitDir, name), Role: role, content: []byte(header + text), mode: 0o644}
}
