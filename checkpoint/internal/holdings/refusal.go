package holdings

import (
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// Refuse returns the error for a process that cannot be saved. state completes a sentence about it.
func (p *Process) Refuse(state, remedy string) error {
	return podstate.WithCause(podstate.ByPod, fault.New(codes.FailedPrecondition, "%s %s; %s", p, state, remedy))
}

// transientError is a refusal for a state that processes usually leave by themselves.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func (p *Process) refuseForNow(state, remedy string) error {
	return transientError{p.Refuse(state, remedy)}
}

// IsTransient reports whether a refusal may be gone once the processes have run for a moment.
func IsTransient(err error) bool {
	_, ok := errors.AsType[transientError](err)
	return ok
}
