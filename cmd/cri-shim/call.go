package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/term"
	"github.com/cri-shim/cri-shim/runtime"
)

// callFlags are those of the commands that call the daemon.
type callFlags struct {
	settings *settings.Settings
	endpoint string
	timeout  time.Duration
	options  map[string]string
	format   term.Format
}

func (f *callFlags) addFlags(cmd *cobra.Command, exampleOptions string) {
	f.settings = settings.New()
	f.settings.AddFlags(cmd.Flags(), "state-dir")
	cmd.Flags().StringVar(&f.endpoint, "endpoint", "", "cri-shim's `socket` (default: the one that serve listens on)")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Minute, "give up, and undo, after this long")
	cmd.Flags().StringToStringVar(&f.options, "option", nil, "an option as `key=value`, such as "+exampleOptions)
	f.format.AddFlag(cmd.Flags())
}

// addOptionFlag adds a flag that stands for an option.
func (f *callFlags) addOptionFlag(cmd *cobra.Command, name, key, value, usage string) {
	set := cmd.Flags().Bool(name, false, usage)
	cmd.PreRun = func(*cobra.Command, []string) {
		if f.options == nil {
			f.options = map[string]string{}
		}
		if *set {
			f.options[key] = value
		}
	}
}

func (f *callFlags) call(ctx context.Context, fn func(context.Context, *runtime.Client) error) error {
	if err := f.settings.Load(); err != nil {
		return err
	}
	f.endpoint = cmp.Or(f.endpoint, f.settings.Listen)
	client, err := runtime.Dial(f.endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	err = fn(ctx, client)
	code := fault.Code(err)
	switch {
	case code == codes.Unavailable && client.Conn.GetState() != connectivity.Ready:
		return fmt.Errorf("cannot reach cri-shim at %s; check that `cri-shim serve` is running and that you are root: %w", f.endpoint, err)
	case code == codes.Unimplemented:
		return fmt.Errorf("%s is not cri-shim's socket: %w", f.endpoint, err)
	}
	return err
}
