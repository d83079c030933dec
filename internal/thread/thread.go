// Package thread runs a function on an OS thread that ends with it, so that the
// function may change the thread's namespaces, capabilities or signal mask.
package thread

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// The runtime parks the main thread instead of ending it, and /proc/self shows
// that thread's namespaces, so no other goroutine may land on it.
func init() { runtime.LockOSThread() }

// Run calls fn on a thread of its own. Goroutines that fn starts run elsewhere;
// processes that it starts inherit the thread's state.
func Run(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked: that is what ends the thread.
		done <- fault.Contain(fn)()
	}()
	return <-done
}

// Join calls fn inside the namespace at path. An empty path means our own.
func Join(path string, fn func() error) error {
	if path == "" {
		return fn()
	}
	return Run(func() error {
		if err := enter(path); err != nil {
			return err
		}
		return fn()
	})
}

// VisitNetwork is Join for a network namespace, and a fn that changes nothing of its thread.
// The thread then goes back and is used again, which matters to a caller that polls.
func VisitNetwork(path string, fn func() error) error {
	if path == "" {
		return fn()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := enter(path)
		if err == nil {
			err = fault.Contain(fn)()
		}
		// If it cannot go back, it stays locked and so ends.
		if enter("/proc/self/ns/net") == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// enter moves the calling thread into the namespace at path.
func enter(path string) error {
	ns, err := os.Open(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	if err := unix.Setns(int(ns.Fd()), 0); err != nil {
		return fmt.Errorf("enter namespace %s: %w", path, err)
	}
	return nil
}
