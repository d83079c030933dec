package runtimehook

import "embed"

//go:embed ruby/*.rb
var rubyFiles embed.FS

// addRuby puts the hook first, so that it sees a seed that another required file sets.
func (s *Setup) addRuby() {
	if s.wouldHideDefault("RUBYOPT") {
		return
	}
	s.addEmbedded(rubyFiles)
	s.prepend("RUBYOPT", "-r"+Dir+"/ruby/hook.rb", " ")
}
