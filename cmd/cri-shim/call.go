package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/settings"
	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/term"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// callFlags are those of the commands that call the daemon.
type callFlags struct {
	endpoint string
	timeout  time.Duration
	options  map[string]string
	format   term.Format
}

func (f *callFlags) addFlags(cmd *cobra.Command, exampleOptions string) {
	cmd.Flags().StringVar(&f.endpoint, "endpoint", settings.DefaultListen, "cri-shim's `socket`")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Minute, "give up, and undo, after this long")
	cmd.Flags().StringToStringVar(&f.options, "option", nil, "an option as `key=value`, such as "+exampleOptions)
	f.format.AddFlag(cmd.Flags())
}

func (f *callFlags) call(ctx context.Context, fn func(context.Context, *runtime.Client) error) error {
	client, err := runtime.Dial(f.endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	err = fn(ctx, client)
	switch code := fault.Code(err); {
	case code == codes.Unavailable && client.Conn.GetState() != connectivity.Ready:
		return fmt.Errorf("cannot reach cri-shim at %s; check that `cri-shim serve` is running and that you are root: %w", f.endpoint, err)
	case code == codes.Unimplemented:
		return fmt.Errorf("%s is not cri-shim's socket: %w", f.endpoint, err)
	}
	return err
}
