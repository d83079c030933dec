package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/host/doctor"
	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/internal/term"
)

func doctorCommand() *cobra.Command {
	var format term.Format
	s := settings.New()
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check what works on this node, and say how to get the rest",
		Long: `Check containerd, the drop-in, kubelet, runc, CRIU, the kernel, cgroups and NRI,
and list frozen pods. A small server in a throwaway container is saved and restored
through each runc that containerd uses; no pod is touched. Give doctor the same flags
as serve. The exit code is 1 if a check fails, and 0 if there are only warnings.`,
		Example: `  cri-shim doctor
  cri-shim doctor -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.Load(); err != nil {
				return err
			}
			report := doctor.Examine(cmd.Context(), s)
			if cmd.Context().Err() != nil {
				return errors.New("interrupted") // The later checks failed for that reason alone.
			}
			if err := term.Print(format, report, func() { report.Show(os.Stdout) }); err != nil {
				return err
			}
			if !report.Healthy {
				return errors.New("a check failed")
			}
			return nil
		},
	}
	s.AddFlags(cmd.Flags())
	format.AddFlag(cmd.Flags())
	return cmd
}
