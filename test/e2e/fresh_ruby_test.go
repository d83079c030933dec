//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var rubyInterpreter = interpreter{
	image:     "ruby",
	command:   []string{"ruby", "/testdata/ruby/draw.rb"},
	ownOption: []string{"RUBYOPT", "-w -r/testdata/ruby/preload.rb"},
}

func TestFreshRuby(t *testing.T) { rubyInterpreter.testClones(t) }

func TestFreshRubyLoadsTheHookAsAnyUser(t *testing.T) {
	rubyInterpreter.testAsOtherUser(t, "ruby", "-e", `puts CriShimHook::Marker::BYTES.start_with?("cri-shim")`)
}

func TestFreshRubyWithHooksOff(t *testing.T) { rubyInterpreter.testHooksOff(t) }

func TestFreshRubyKeepsASeed(t *testing.T) {
	testSeed(t, rubyInterpreter.pod(t, "SEED", "42"), needsHook)
}

// The methods share a generator, so one that overlooked a restore would be hidden by any that was called before it.
func TestFreshRubyWhicheverMethodComesFirst(t *testing.T) {
	family := captureForClones(t, rubyInterpreter.pod(t, "CHILD_FOR_EACH", "1"))
	all := family.drawFromAll(1, drawValues)
	require.Contains(t, all[0], "child's sample")
	require.Empty(t, repeating(t, all))
}

func TestRubyHookNamesWhoAsks(t *testing.T) {
	rubyInterpreter.testWays(t, "ruby /testdata/ruby/ask.rb", map[string]string{
		"hostname": "gethostname nodename variable copy lower_copy early_reader late_reader ask proc command",
		"address":  "interfaces resolved route",
		"random":   "rand shuffle instance secure openssl clock_seed clock_instance pid_seed ractor many unnamed-callers",
	})
}

func TestRubyHookThatCannotReportCountsAsNone(t *testing.T) {
	rubyInterpreter.testUnableToReport(t, "ruby", "-e", `rand; puts "ready"; $stdout.flush; sleep`)
}
