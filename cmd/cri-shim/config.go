package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/cri-shim/cri-shim/host/settings"
)

func configCommand() *cobra.Command {
	s := settings.New()
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Print the settings in effect, as a configuration file",
		Long:  "Print what serve would use, given the same file and flags. A bad file is an error.",
		Example: `  cri-shim config
  cri-shim config --config ./new.toml`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := s.Load(); err != nil {
				return err
			}
			s.Write(os.Stdout)
			return nil
		},
	}
	s.AddFlags(cmd.Flags())
	return cmd
}
