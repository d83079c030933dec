//go:build e2e

package e2e

import (
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// tryFeatures gives the error of io_uring and of Multipath TCP, or "works".
const tryFeatures = `
import errno
def attempt(fd):
    return errno.errorcode[ctypes.get_errno()] if fd < 0 else os.close(fd) or 'works'
attempt(libc.syscall(425, 4, ctypes.create_string_buffer(120))) + ' ' + attempt(libc.socket(2, 1, 262))`

func TestPodThatAsksForWarmStartsIsKeptFromWhatCannotBeSaved(t *testing.T) {
	allowWarmStarts(t)
	unconfined := func() *pod {
		p := newPod(t, "app")
		p.security("app").Seccomp = nil
		return p
	}
	asking := func() *pod { return unconfined().annotate("warm-start", "file:/never") }

	source := asking().run()
	source.expect("app", tryFeatures, "ENOSYS EPROTONOSUPPORT")
	source.roundTrip().expect("app", tryFeatures, "ENOSYS EPROTONOSUPPORT")
	asking().onHostNetwork().run().expect("app", tryFeatures, "ENOSYS EPROTONOSUPPORT")
	unconfined().onHostNetwork().run().expect("app", tryFeatures, "works works")

	// The default profile's own answer stands, and so do its other rules.
	confined := newPod(t, "app").annotate("warm-start", "file:/never").run()
	confined.expect("app", tryFeatures, "EPERM EPROTONOSUPPORT")
	confined.expect("app", "attempt(libc.socket(40, 1, 0))", "EPERM")

	asking().setEnv("app", "UV_USE_IO_URING", "1", "GODEBUG", "madvdontneed=1,multipathtcp=1").run().expect("app", tryFeatures, "works works")
	asking().setEnv("app", "UV_USE_IO_URING", "0", "GODEBUG", "multipathtcp=0").run().expect("app", tryFeatures, "ENOSYS EPROTONOSUPPORT")

	own := asking()
	profile := t.TempDir() + "/profile.json"
	writeFile(t, profile, `{"defaultAction": "SCMP_ACT_LOG", "syscalls": [{"names": ["io_uring_setup"], "action": "SCMP_ACT_ALLOW"}]}`)
	own.security("app").Seccomp = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: profile}
	own.config.Linux.Sysctls = map[string]string{"net.mptcp.enabled": "1"}
	own.run().expect("app", tryFeatures, "works works")
}
