package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/server/registrysync"
)

// downloadCommand is for the daemon.
func downloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:    registrysync.DownloadCommand,
		Short:  "Download a checkpoint while its clones run",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The clones would die with it, so it outlasts the daemon and a "killall cri-shim".
			signal.Ignore(syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
			return registrysync.Download(context.WithoutCancel(cmd.Context()), os.Stdin, os.Stdout)
		},
	}
}
