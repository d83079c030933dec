package main

import (
	"context"
	"log/slog"
	"sync"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/settings"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/nri-plugins/pinning"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server"
)

func serveCommand() *cobra.Command {
	var s settings.Settings
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Serve the CRI on a root-only socket and forward it to containerd.
containerd need not be running yet. SIGTERM lets calls finish for ten seconds.`,
		Example: `  cri-shim serve
  crictl --runtime-endpoint unix:///run/cri-shim/cri-shim.sock pods`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.Load(); err != nil {
				return err
			}
			return serve(cmd.Context(), &s)
		},
	}
	s.AddFlags(cmd.Flags())
	return cmd
}

func serve(ctx context.Context, s *settings.Settings) error {
	listener, err := server.Listen(ctx, s.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	lock, err := statefile.Own(s.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	containerd, err := runtime.Dial(s.Containerd)
	if err != nil {
		return err
	}
	defer containerd.Close()
	checkpoints, err := checkpoint.NewManager(containerd, s.StateDir, s.MaxParallelCheckpoints)
	if err != nil {
		return err
	}
	defer checkpoints.Close()
	config := server.Config{Containerd: containerd, Checkpoints: checkpoints, StateDir: s.StateDir, Pulls: s.Pulls}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	// Helpers end after the server, so that the calls which drain still have them.
	helping, stopHelpers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHelpers()
	if s.CPUPinning {
		plugin, err := pinning.New(s.Pinning, s.StateDir, containerd)
		if err != nil {
			return err
		}
		config.Pinner = plugin
		helpers.Go(func() { plugin.Run(helping) })
	}
	slog.Info("serving", "version", version(), "listen", s.Listen, "containerd", s.Containerd)
	return server.New(config).Serve(ctx, listener)
}
