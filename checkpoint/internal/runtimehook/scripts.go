package runtimehook

import (
	"embed"
	"io/fs"
	"regexp"
)

var (
	// The patterns leave out any bytecode that has been cached beside the source.
	//
	//go:embed python/*.py python/cri_shim_hook/*.py python/*.dist-info
	pythonFiles embed.FS
	//go:embed node/*.cjs
	nodeFiles embed.FS
	//go:embed ruby/*.rb
	rubyFiles embed.FS
)

// restrictsNode matches the options under which Node exits rather than load a file that it was not told to allow.
// An option may be part of a longer argument, such as a shell's script.
var restrictsNode = regexp.MustCompile(`--(permission|experimental[-_](permission|policy))($|[\s="'])`)

// addScripts adds the hooks that are source files, each before all else that its runtime loads.
func (s *Setup) addScripts() {
	// The hook's sitecustomize runs the next one itself.
	s.addScript(pythonFiles, "PYTHONPATH", Dir+"/python", ":")
	if !restrictsNode.MatchString(s.startText) {
		// No other preloaded module must keep one of the functions that the hook replaces.
		s.addScript(nodeFiles, "NODE_OPTIONS", "--require="+Dir+"/node/hook.cjs", " ")
	}
	// The hook must see a seed that another required file sets.
	s.addScript(rubyFiles, "RUBYOPT", "-r"+Dir+"/ruby/hook.rb", " ")
}

// addScript adds every file of a tree under the name that it has there, and prepends to the variable that has them loaded.
func (s *Setup) addScript(tree embed.FS, variable, first, separator string) {
	if s.wouldHideDefault(variable) {
		return
	}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := tree.ReadFile(name)
		s.addFile(name, data)
		return err
	})
	if err != nil {
		// The files are part of the binary, so reading them cannot fail.
		panic(err)
	}
	s.prepend(variable, first, separator)
}
