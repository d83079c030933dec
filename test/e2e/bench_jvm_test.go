//go:build e2e && bench

package e2e

import (
	"testing"
	"time"
)

// BenchmarkJavaHook times Tomcat's cold start, from the sandbox until its first page.
func BenchmarkJavaHook(b *testing.B) {
	const rounds = 21
	serveWith(b, "--warm-start-namespace", "default")
	coldStart := func(annotations ...string) func() time.Duration {
		return func() time.Duration {
			p := tomcatPod(b).annotate("warm-start", "manual").annotate(annotations...)
			defer p.remove()
			return timeOf(func() { p.run().awaitLog("app", "ready") })
		}
	}
	samples := interleave(rounds, coldStart(), coldStart("runtime-hooks", "off"))
	report(b, "Tomcat's cold start with the runtime hook", samples[0], "`runtime-hooks: off`", samples[1], 1.05)
}
