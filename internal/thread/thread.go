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
	ns, err := os.Open(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	return Run(func() error {
		if err := unix.Setns(int(ns.Fd()), 0); err != nil {
			return fmt.Errorf("enter namespace %s: %w", path, err)
		}
		return fn()
	})
}
