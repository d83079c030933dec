//go:build e2e && (vm || cgroupv1)

package e2e

import "testing"

// oneStoppedOneSleeping is true in a podWithAStoppedProcess.
const oneStoppedOneSleeping = "states() == ['T', 'S']"

func podWithAStoppedProcess(t *testing.T) *pod {
	p := newPod(t, "app").run()
	p.eval("app", `
children = [os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '1000') for _ in range(2)]
while open('/proc/%d/comm' % children[0]).read() != 'sleep\n': pass
os.kill(children[0], signal.SIGSTOP)
states = lambda: [open('/proc/%d/stat' % pid).read().split()[2] for pid in children]`)
	p.await("app", oneStoppedOneSleeping)
	return p
}
