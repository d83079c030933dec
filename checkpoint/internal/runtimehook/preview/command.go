package preview

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	maxPathEntries   = 64
	maxReadArguments = 32
	maxScriptBytes   = 128 << 10
)

// StartText joins the places where a container's options are usually written: its environment, its command,
// the scripts and argument files that the command names, and the package.json that npm would run.
func (f Files) StartText(process *specs.Process, searchPath string) string {
	names := []string{"package.json"}
	for i, argument := range process.Args[:min(len(process.Args), maxReadArguments)] {
		names = append(names, strings.TrimPrefix(argument, "@"))
		if i == 0 && !strings.Contains(argument, "/") {
			for _, dir := range PathDirs(searchPath) {
				names = append(names, path.Join(dir, argument))
			}
		}
	}
	texts := slices.Concat(process.Env, process.Args)
	for _, name := range names {
		// The text in a compiled program, such as its own help, is no option.
		if text := f.readStart(Absolute(process, name), maxScriptBytes); !strings.HasPrefix(text, "\x7fELF") {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

// PathDirs splits the value of PATH.
func PathDirs(searchPath string) []string {
	dirs := filepath.SplitList(searchPath)
	return dirs[:min(len(dirs), maxPathEntries)]
}

// Absolute resolves a name against the process's working directory.
func Absolute(process *specs.Process, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(process.Cwd, name)
}
