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
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/server/internal/warm/lifecycle"
	"github.com/cri-shim/cri-shim/server/internal/warm/ready"
)

// The annotations. docs/warm-start.md describes them.
const (
	fromKey      = "cri-shim/restore-from"
	automaticKey = "cri-shim/warm-start"
	failureKey   = "cri-shim/on-restore-failure"
	mayDifferKey = "cri-shim/may-differ"
	signalKey    = "cri-shim/restore-signal"
	memoryKey    = "cri-shim/restore-memory"
	clockKey     = "cri-shim/restore-clock"
	hooksKey     = "cri-shim/runtime-hooks"
	evictionKey  = agentapi.OnEvictionAnnotation
)

// The values of automaticKey that package ready does not parse.
const (
	manualValue = "manual"
	probeValue  = "probe"
)

// saveValue is the one value of evictionKey.
const saveValue = "save"

// request is what a pod's annotations ask for.
type request struct {
	// ready or usesProbes is set if the pod asks for an automatic checkpoint. Otherwise from may name one.
	ready      *ready.Signal
	usesProbes bool
	from       store.Ref
	// manual asks that the pod be prepared for a checkpoint by command.
	manual bool
	// moves asks that the pod be saved when it is evicted, and resume its predecessor.
	moves bool
	// required turns a cold start into a failure.
	required  bool
	lazy      bool
	mayDiffer []string
	// advanceClock moves CLOCK_MONOTONIC on by the checkpoint's age.
	advanceClock bool
	// signal is that of the container that the request was parsed for.
	signal syscall.Signal
	// lifecycleHooks are those of all its containers.
	lifecycleHooks lifecycle.Hooks
}

func (r request) isAutomatic() bool { return r.ready != nil || r.usesProbes }

// signalName is the ready signal of an automatic pod, in its plain form.
func (r request) signalName() string {
	if r.usesProbes {
		return probeValue
	}
	return r.ready.String()
}

// hasWarmStart reports whether the pod has a checkpoint to look for, apart from its predecessor's.
func (r request) hasWarmStart() bool { return r.isAutomatic() || r.from.Name != "" }

// isOnlyManual reports whether the pod has no checkpoint to look for.
func (r request) isOnlyManual() bool { return r.manual && !r.hasWarmStart() && !r.moves }

// resuming returns the request of a pod that has claimed a checkpoint. The only copy of its state depends on no page server.
func (r request) resuming(claimed store.Ref) request {
	r.ready = nil
	r.usesProbes = false
	r.from = claimed
	r.lazy = false
	return r
}

func evictionValue(pod *cri.PodSandboxConfig) string {
	return strings.ToLower(strings.TrimSpace(pod.GetAnnotations()[evictionKey]))
}

// askingKeys are the annotations that give a pod a transaction.
var askingKeys = []string{fromKey, automaticKey, evictionKey}

// IsAsked reports whether a pod asks for a warm start, or seems to have meant to.
func IsAsked(pod *cri.PodSandboxConfig) bool {
	for _, key := range askingKeys {
		if pod.GetAnnotations()[key] != "" || pod.GetLabels()[key] != "" {
			return true
		}
	}
	for key := range pod.GetAnnotations() {
		if slices.Contains(askingKeys, meantKey(key)) {
			return true
		}
	}
	return false
}

// wantsRuntimeHooks is false for a value that makes no sense too, since such a pod starts cold.
func wantsRuntimeHooks(pod *cri.PodSandboxConfig) bool {
	if evictionValue(pod) != "" && pod.GetAnnotations()[fromKey] == "" && pod.GetAnnotations()[automaticKey] == "" {
		return false // It will have no clones.
	}
	value := strings.TrimSpace(pod.GetAnnotations()[hooksKey])
	return value == "" || value == "on"
}

func badValue(key, value, want string) error {
	return fmt.Errorf("annotation %s is %.200q, and must be %s", key, value, want)
}

// parseRequest sets required even if it fails, unless that annotation is itself at fault.
func parseRequest(pod *cri.PodSandboxConfig, container string) (request, error) {
	get := func(key string) string { return strings.TrimSpace(pod.GetAnnotations()[key]) }
	signalName := cmp.Or(get(signalKey+"."+container), get(signalKey))
	r := request{
		manual:       strings.EqualFold(get(automaticKey), manualValue),
		moves:        evictionValue(pod) == saveValue,
		required:     get(failureKey) == "fail",
		lazy:         get(memoryKey) == "lazy",
		mayDiffer:    parseMayDiffer(get(mayDifferKey)),
		advanceClock: get(clockKey) == "advance",
		signal:       unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(signalName), "SIG")),
	}
	if err := checkSpelling(pod); err != nil {
		return r, err
	}
	hooks, err := lifecycle.Parse(pod)
	if err != nil {
		return r, err
	}
	r.lifecycleHooks = hooks
	switch {
	case !slices.Contains([]string{"", "cold", "fail"}, get(failureKey)):
		return r, badValue(failureKey, get(failureKey), "cold or fail")
	case !slices.Contains([]string{"", "eager", "lazy"}, get(memoryKey)):
		return r, badValue(memoryKey, get(memoryKey), "eager or lazy")
	case !slices.Contains([]string{"", "continue", "advance"}, get(clockKey)):
		return r, badValue(clockKey, get(clockKey), "continue or advance")
	case !slices.Contains([]string{"", "on", "off"}, get(hooksKey)):
		return r, badValue(hooksKey, get(hooksKey), "on or off")
	case signalName != "" && slices.Contains([]syscall.Signal{0, unix.SIGKILL, unix.SIGSTOP}, r.signal):
		return r, badValue(signalKey, signalName, "a signal that can be caught, such as SIGUSR1")
	case !r.moves && evictionValue(pod) != "":
		return r, badValue(evictionKey, get(evictionKey), "save, or be left out")
	case get(fromKey) == "" && (r.manual || r.moves && get(automaticKey) == ""):
		r.required = r.required && r.moves // Otherwise there is no restore that could fail.
		return r, nil
	case r.manual:
	case get(fromKey) != "" && get(automaticKey) != "":
		return r, fmt.Errorf("the pod has both %s and %s; remove one, or set the second to %s", fromKey, automaticKey, manualValue)
	case strings.EqualFold(get(automaticKey), probeValue):
		r.usesProbes = true
		return r, nil
	case get(automaticKey) != "":
		signal, err := ready.Parse(get(automaticKey))
		if err != nil {
			return r, fmt.Errorf("annotation %s is %.200q: %w", automaticKey, get(automaticKey), err)
		}
		r.ready = &signal
		return r, nil
	}
	r.from = store.Ref{Namespace: pod.GetMetadata().GetNamespace(), Name: get(fromKey)}
	if err := r.from.Check(); err != nil {
		return r, fmt.Errorf("annotation %s: %w", fromKey, err)
	}
	return r, nil
}
