package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/internal/term"
	"github.com/cri-shim/cri-shim/nri-plugins/pinning"
	"github.com/cri-shim/cri-shim/runtime"
)

func cpusCommand() *cobra.Command {
	var format term.Format
	s := settings.New()
	cmd := &cobra.Command{
		Use:   "cpus",
		Short: "Draw the machine's nodes, caches and cores, and who holds each",
		Example: `  cri-shim cpus
  cri-shim cpus -o json`,
		Args:              cobra.NoArgs,
		PersistentPreRunE: func(*cobra.Command, []string) error { return s.Load() },
		RunE: func(*cobra.Command, []string) error {
			report, err := pinning.Inspect(s.StateDir)
			if err != nil {
				return err
			}
			return term.Print(format, report, func() { report.Draw(os.Stdout, term.Text) })
		},
	}
	s.AddFlags(cmd.PersistentFlags(), "containerd", "state-dir")
	format.AddFlag(cmd.Flags())
	cmd.AddCommand(releaseCommand(s))
	return cmd
}

func releaseCommand(s *settings.Settings) *cobra.Command {
	return &cobra.Command{
		Use:   "release",
		Short: "Let every pinned container run on all CPUs again",
		Long: `Give every container that cri-shim has confined all CPUs and memory nodes again,
and put back the CPU quotas that it has lifted.
The daemon need not be running. If it is, it pins nothing until it is restarted.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			containerd, err := runtime.Dial(s.Containerd)
			if err != nil {
				return err
			}
			defer containerd.Close()
			count, err := pinning.Release(cmd.Context(), s.StateDir, containerd)
			fmt.Printf("Released %d containers.\n", count)
			return err
		},
	}
}
