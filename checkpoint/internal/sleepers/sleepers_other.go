//go:build !amd64

// Package sleepers keeps a checkpoint from cutting a sleep(3) short, on x86.
package sleepers

// Protect only calls freeze.
func Protect(_ []int, freeze func() error) error { return freeze() }
