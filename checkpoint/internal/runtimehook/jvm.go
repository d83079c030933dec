package runtimehook

import (
	"fmt"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook/jvm"
)

const (
	javaOptions = "JAVA_TOOL_OPTIONS"
	jarName     = "jvm.jar"
	agentOption = "-javaagent:" + Dir + "/" + jarName

	// Java 8 ignores all of a longer JAVA_TOOL_OPTIONS, and any further options in it.
	maxJava8OptionBytes = 1023
	maxJava8Options     = 64
)

// addJVM adds the agent only where it is safe, because a JVM that cannot load an agent does not start.
func (s *Setup) addJVM() error {
	if jvm.HasConflictingOption(s.startText) || s.wouldHideDefault(javaOptions) {
		return nil
	}
	survey := jvm.Survey(s.spec, s.files, s.getenv)
	if !survey.CanLoadAgent {
		return nil
	}
	if survey.HasJava8 && !fitsJava8(agentOption+" "+s.getenv(javaOptions)) {
		return nil
	}
	jar, err := jvm.Jar()
	if err != nil {
		return fmt.Errorf("pack the JVM's runtime hook: %w", err)
	}
	s.addFile(jarName, jar)
	// Agents start in order, and the generators that the pod's own agents make need the hook too.
	s.prepend(javaOptions, agentOption, " ")
	return nil
}

func fitsJava8(options string) bool {
	return len(options) <= maxJava8OptionBytes && len(strings.Fields(options)) <= maxJava8Options
}
