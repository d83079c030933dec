// Command cri-shim is a CRI proxy for containerd that adds pod checkpoint and
// restore and other node features. containerd also runs it as the OCI runtime of
// the pods that need that.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/runtime"
)

func main() {
	if runtime.IsRuncCall(os.Args[1:]) {
		os.Exit(actAsRunc(os.Args[1:]))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cri-shim:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "cri-shim",
		Short:         "A CRI proxy for containerd that checkpoints and restores pods",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(serveCommand(), containerdConfigCommand(), checkpointCommand(), restoreCommand(), checkpointsCommand(), cpusCommand(), doctorCommand(),
		configCommand(), versionCommand(), installCommand(), uninstallCommand())
	root.AddCommand(recoverCommand(), checkRemovalCommand(), guardInstallCommand(), refreshDropInCommand(), downloadCommand())
	return root
}

// oneArgument is cobra.ExactArgs(1) with a message that says what is missing.
func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one %s; see %s --help", what, cmd.CommandPath())
		}
		return nil
	}
}
