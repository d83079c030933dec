package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// config is the part of containerd's configuration files that twins come from.
type config struct {
	version  int
	imports  []string
	runtimes table
}

type configFile struct {
	Version int      `toml:"version"`
	Imports []string `toml:"imports"`
	Plugins table    `toml:"plugins"`
}

// criPlugin names the plugin that holds the handlers in a version of the file format.
func criPlugin(version int) string {
	switch version {
	case 0, 1:
		return "cri"
	case 2:
		return "io.containerd.grpc.v1.cri"
	}
	return "io.containerd.cri.v1.runtime"
}

// loadConfig reads a file and its imports in containerd's order, breadth first.
func loadConfig(path string) (*config, error) {
	c := &config{version: 3, runtimes: table{"runc": map[string]any{"runtime_type": runcShim}}}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	seen := map[string]bool{}
	for queue := []string{path}; len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		file, err := readConfigFile(queue[0])
		if err != nil {
			return nil, err
		}
		if queue[0] == path {
			c.version = max(file.Version, 2)
		}
		for version := 1; version <= 3; version++ {
			if version >= min(file.Version, 3) {
				c.runtimes.merge(file.Plugins.child(criPlugin(version), "containerd", "runtimes"))
			}
		}
		c.imports = append(c.imports, file.Imports...)
		queue = append(queue, expand(file.Imports)...)
	}
	return c, nil
}

func readConfigFile(path string) (*configFile, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read containerd's configuration: %w", err)
	}
	var file configFile
	if err := toml.Unmarshal(data, &file); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf("%s:%d: %w", path, line, err)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for i, pattern := range file.Imports {
		if !filepath.IsAbs(pattern) {
			file.Imports[i] = filepath.Join(filepath.Dir(path), pattern)
		}
	}
	return &file, nil
}

func expand(patterns []string) []string {
	var paths []string
	for _, pattern := range patterns {
		if !strings.Contains(pattern, "*") {
			paths = append(paths, pattern)
			continue
		}
		matches, _ := filepath.Glob(pattern) // containerd itself rejects a bad pattern.
		paths = append(paths, matches...)
	}
	return paths
}
