package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/settings"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/runtime/hostnet"
)

func containerdConfigCommand() *cobra.Command {
	var configPath string
	s := settings.New()
	cmd := &cobra.Command{
		Use:   "containerd-config",
		Short: "Print the containerd drop-in that cri-shim needs",
		Long: `Print a drop-in that gives each of containerd's runc handlers twins whose OCI
runtime is this binary. It is made from containerd's configuration files, so
containerd need not be running. Ordinary pods are not affected by it.`,
		Example: `  mkdir -p /etc/containerd/conf.d
  cri-shim containerd-config > /etc/containerd/conf.d/cri-shim.toml
  systemctl restart containerd`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := os.Stat(configPath); err != nil && cmd.Flags().Changed("containerd-config") {
				return err
			}
			if err := s.Load(); err != nil {
				return err
			}
			return printDropIn(configPath, s.StateDir)
		},
	}
	cmd.Flags().StringVar(&configPath, "containerd-config", "/etc/containerd/config.toml", "containerd's configuration `file`")
	s.AddFlags(cmd.Flags(), "state-dir")
	return cmd
}

func printDropIn(configPath, stateDir string) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	dropIn, err := runtime.NewDropIn(configPath, binary, stateDir, hostnet.Variant)
	if err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(configPath), "conf.d")
	if !slices.ContainsFunc(dropIn.Imports, func(pattern string) bool { return filepath.Dir(pattern) == dir }) {
		fmt.Fprintf(os.Stderr, "note: containerd reads %s only if %s starts with:\n  version = %d\n  imports = [%q]\n", dir, configPath, dropIn.Version, dir+"/*.toml")
	}
	_, err = os.Stdout.Write(dropIn.TOML)
	return err
}
