package runtimehook

import (
	"embed"
	"regexp"
)

//go:embed node/*.cjs
var nodeFiles embed.FS

// restrictsNode matches the options under which Node exits rather than load a file that it was not told to allow.
// An option may be part of a longer argument, such as a shell's script.
var restrictsNode = regexp.MustCompile(`--(permission|experimental[-_](permission|policy))($|[\s="'])`)

// addNode puts the hook first, so that no other preloaded module keeps one of the functions that it replaces.
func (s *Setup) addNode() {
	if restrictsNode.MatchString(s.startText) || s.wouldHideDefault("NODE_OPTIONS") {
		return
	}
	s.addEmbedded(nodeFiles)
	s.prepend("NODE_OPTIONS", "--require="+Dir+"/node/hook.cjs", " ")
}
