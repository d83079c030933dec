package runtimehook

import "embed"

// The patterns leave out any bytecode that has been cached beside the source.
//
//go:embed python/*.py python/cri_shim_hook/*.py python/*.dist-info
var pythonFiles embed.FS

// addPython puts the hook's sitecustomize first. It runs the next one itself.
func (s *Setup) addPython() {
	if s.wouldHideDefault("PYTHONPATH") {
		return
	}
	s.addEmbedded(pythonFiles)
	s.prepend("PYTHONPATH", Dir+"/python", ":")
}
