// Package parallel runs tasks side by side, and outlasts them all.
package parallel

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Task is one piece of work.
type Task func(context.Context) error

// Run returns the first failure, but only once every task has ended.
func Run(ctx context.Context, limit int, tasks []Task) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, run := range tasks {
		group.Go(fault.Contain(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return run(ctx)
		}))
	}
	return group.Wait()
}
