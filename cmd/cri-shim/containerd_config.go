package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/host/install"
	"github.com/cri-shim/cri-shim/host/settings"
)

func containerdConfigCommand() *cobra.Command {
	var configPath string
	s := settings.New()
	cmd := &cobra.Command{
		Use:   "containerd-config",
		Short: "Print the containerd drop-in that cri-shim needs",
		Long: `Print a drop-in that gives each of containerd's runc handlers twins whose OCI
runtime is this binary. It is made from containerd's configuration files, so
containerd need not be running. Ordinary pods are not affected by it.

It refuses containerd 1.x, whose other settings a drop-in would reset.`,
		Example: `  mkdir -p /etc/containerd/conf.d
  cri-shim containerd-config > /etc/containerd/conf.d/cri-shim.toml
  systemctl restart containerd`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// containerd runs without the default file, but a file that was named must exist.
			if cmd.Flags().Changed("containerd-config") {
				if _, err := os.Stat(configPath); err != nil {
					return err
				}
			}
			if err := s.Load(); err != nil {
				return err
			}
			return install.PrintDropIn(cmd.Context(), configPath, s)
		},
	}
	cmd.Flags().StringVar(&configPath, "containerd-config", "/etc/containerd/config.toml", "containerd's configuration `file`")
	s.AddFlags(cmd.Flags(), "state-dir")
	return cmd
}
