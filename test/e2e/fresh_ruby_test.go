//go:build e2e

package e2e

import "testing"

var rubyInterpreter = interpreter{
	image:     "ruby",
	command:   []string{"ruby", "/testdata/ruby/draw.rb"},
	ownOption: []string{"RUBYOPT", "-w -r/testdata/ruby/preload.rb"},
}

func TestFreshRuby(t *testing.T) { rubyInterpreter.testClones(t) }

func TestFreshRubyWithHooksOff(t *testing.T) { rubyInterpreter.testHooksOff(t) }

func TestFreshRubyKeepsASeed(t *testing.T) {
	testSeed(t, rubyInterpreter.pod(t, "SEED", "42"), needsHook)
}
