package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

var errPending = fault.New(codes.Aborted, "the pod's after-restore has not finished; try again when it has")

// source is a pod that is being captured. It has the pod's lock until its after-restore hooks have ended.
type source struct {
	runner     *Runner
	pod        *runtime.Pod
	hooks      podspec.Hooks
	containers []container
	unlock     func()
	// before and after are nil until they begin.
	before *task
	after  *task
}

// BeginCapture blocks the new connections of a pod that has hooks, and makes its after-restore pending. It returns nil for any other pod.
func (r *Runner) BeginCapture(pod *runtime.Pod, saved []*runtime.Container, leftOut []string) (capture.Hooks, error) {
	s := &source{runner: r, pod: pod}
	var names []string
	for _, c := range saved {
		s.containers = append(s.containers, container{Name: c.Name(), ID: c.Status.GetId(), LogPath: c.Status.GetLogPath()})
		names = append(names, c.Name())
	}
	hooks, err := podspec.ParseHooks(pod.Config)
	if err == nil {
		err = hooks.CheckContainers(names, leftOut)
	}
	if err != nil {
		return nil, podError(err)
	}
	s.hooks = slices.DeleteFunc(hooks, func(h podspec.Hook) bool { return len(s.covered(h)) == 0 })
	if len(s.hooks) == 0 {
		return nil, nil
	}
	if err := s.block(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *source) covered(h podspec.Hook) []container {
	return slices.DeleteFunc(slices.Clone(s.containers), func(c container) bool { return !h.Covers(c.Name) })
}

func (s *source) block() error {
	r := s.runner
	sandboxID := s.pod.Status.GetId()
	unlock, ok := r.locks.tryLock(sandboxID)
	if !ok {
		return errPending
	}
	if _, isPending := r.records.get(sandboxID); isPending {
		unlock()
		return errPending
	}
	var pending record
	for _, h := range s.hooks.At(podspec.AfterRestore) {
		pending.Pending = append(pending.Pending, pendingHook{Key: h.Key, Containers: s.covered(h)})
	}
	if err := r.block(s.pod, pending); err != nil {
		unlock()
		return err
	}
	s.unlock = unlock
	return nil
}

// BeforeCapture runs the pod's own hook and then its containers', and stops at the first that fails.
func (s *source) BeforeCapture(ctx context.Context) error {
	s.before = s.runner.detach(func(lifetime context.Context) error {
		for _, h := range s.hooks.At(podspec.BeforeCapture) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := s.runner.run(lifetime, s.pod, h, s.covered(h)); err != nil {
				err = fmt.Errorf("%s failed: %w", h.Key, err)
				s.runner.report(s.pod, podspec.BeforeCapture, err.Error(), s.covered(h))
				return podError(err)
			}
		}
		return nil
	})
	return s.before.wait(ctx)
}

// AfterRestore runs the hooks on its first call, and waits for them on each.
func (s *source) AfterRestore(ctx context.Context) error {
	if s.after == nil {
		s.after = s.runner.detach(func(lifetime context.Context) error {
			defer s.unlock()
			// A before-capture that ended last would undo their work.
			if s.before != nil {
				<-s.before.done
			}
			return s.runner.finish(lifetime, s.pod.Status.GetId(), "")
		})
	}
	return s.after.wait(ctx)
}

// Drop lets new connections through, so that they are refused at once. If that fails, the block ends with the pod.
func (s *source) Drop() {
	defer s.unlock()
	_ = s.runner.config.AllowNewConnections(s.pod)
	_ = s.runner.records.remove(s.pod.Status.GetId())
}
