package warm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// The annotations. docs/warm-start.md describes them.
const (
	fromKey      = "cri-shim/restore-from"
	automaticKey = "cri-shim/warm-start"
	failureKey   = "cri-shim/on-restore-failure"
	mayDifferKey = "cri-shim/may-differ"
	signalKey    = "cri-shim/restore-signal"
	memoryKey    = "cri-shim/restore-memory"
)

// request is what a pod's annotations ask for.
type request struct {
	// from is the checkpoint that it names. Otherwise it is automatic, and has ready.
	from  store.Ref
	ready *readySignal
	// required turns a cold start into a failure.
	required  bool
	lazy      bool
	mayDiffer []string
	signal    syscall.Signal
}

func isAsked(pod *cri.PodSandboxConfig) bool {
	return pod.GetAnnotations()[fromKey] != "" || pod.GetAnnotations()[automaticKey] != ""
}

func badValue(key, value, want string) error {
	return fmt.Errorf("annotation %s is %.200q, and must be %s", key, value, want)
}

// parseRequest sets required even if it fails, unless that annotation is at fault.
func parseRequest(pod *cri.PodSandboxConfig, container string) (r request, err error) {
	get := func(key string) string { return strings.TrimSpace(pod.GetAnnotations()[key]) }
	r.required, r.lazy = get(failureKey) == "fail", get(memoryKey) == "lazy"
	r.mayDiffer = strings.FieldsFunc(get(mayDifferKey), func(c rune) bool { return c == ',' || c <= ' ' })
	signal := cmp.Or(get(signalKey+"."+container), get(signalKey))
	r.signal = unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(signal), "SIG"))
	switch {
	case !slices.Contains([]string{"", "cold", "fail"}, get(failureKey)):
		return r, badValue(failureKey, get(failureKey), "cold or fail")
	case !slices.Contains([]string{"", "eager", "lazy"}, get(memoryKey)):
		return r, badValue(memoryKey, get(memoryKey), "eager or lazy")
	case signal != "" && slices.Contains([]syscall.Signal{0, unix.SIGKILL, unix.SIGSTOP}, r.signal):
		return r, badValue(signalKey, signal, "a signal that can be caught, such as SIGUSR1")
	case get(fromKey) != "" && get(automaticKey) != "":
		return r, fmt.Errorf("the pod has both %s and %s; remove one", fromKey, automaticKey)
	case get(automaticKey) != "":
		r.ready, err = parseReadySignal(get(automaticKey))
		return r, err
	}
	r.from = store.Ref{Namespace: pod.GetMetadata().GetNamespace(), Name: get(fromKey)}
	if err := r.from.Check(); err != nil {
		return r, fmt.Errorf("annotation %s: %w", fromKey, err)
	}
	return r, nil
}
