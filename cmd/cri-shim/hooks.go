package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/host/doctor"
	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/systemd"
)

// The commands in this file are for the unit file and the packages, and so are not in the help.

func recoverCommand() *cobra.Command {
	s := settings.New()
	cmd := &cobra.Command{
		Use:    "recover",
		Short:  "Undo the checkpoints of a cri-shim that was killed",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A configuration file that has become invalid since the daemon read it must not keep a pod frozen.
			loadErr := s.Load()
			if !cmd.Flags().Changed("state-dir") {
				s.StateDir = cmp.Or(systemd.Left(), s.StateDir)
			}
			lock, err := statefile.LockStateDir(s.StateDir)
			if err != nil {
				return err
			}
			defer lock.Close()
			captures, err := capture.OpenJournal(s.StateDir)
			if err != nil {
				return errors.Join(err, loadErr)
			}
			return errors.Join(captures.Recover(), loadErr)
		},
	}
	s.AddFlags(cmd.Flags(), "state-dir")
	return cmd
}

func checkRemovalCommand() *cobra.Command {
	s := settings.New()
	cmd := &cobra.Command{
		Use:    "check-removal",
		Short:  "Fail while any pod needs this binary as its OCI runtime",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_ = s.Load() // Without containerd's address, runc's state still answers.
			if pods := doctor.PodsOnTwins(cmd.Context(), s.Containerd); len(pods) > 0 {
				return fmt.Errorf("these could not be stopped without cri-shim; delete them first: %s", strings.Join(pods, ", "))
			}
			return nil
		},
	}
	s.AddFlags(cmd.Flags(), "containerd")
	return cmd
}
