package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/host/daemon"
	"github.com/cri-shim/cri-shim/host/settings"
)

func serveCommand() *cobra.Command {
	s := settings.New()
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
			slog.SetDefault(s.Logger())
			return daemon.Run(cmd.Context(), s, version())
		},
	}
	s.AddFlags(cmd.Flags())
	return cmd
}
