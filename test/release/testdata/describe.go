// The release test adds this file to cmd/cri-shim as it builds it, to learn what
// the help and /metrics leave out: hidden commands, and metrics with no series yet.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() {
	if os.Args[1] == "describe-commands" {
		root := rootCommand()
		root.InitDefaultVersionFlag()
		root.InitDefaultCompletionCmd()
		describeCommandForTest(root, root.Name())
		os.Exit(0)
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		<-asked
		describeMetricsForTest()
		os.Exit(0)
	}()
}

// describeCommandForTest goes down every alias too, so a command may swap its name with one.
func describeCommandForTest(cmd *cobra.Command, path string) {
	fmt.Printf("command %s\n", path)
	describeFlag := func(flag *pflag.Flag) {
		fmt.Printf("flag --%s of %s\n", flag.Name, path)
		fmt.Printf("type %s of --%s of %s\n", flag.Value.Type(), flag.Name, path)
		if flag.Shorthand != "" {
			fmt.Printf("shorthand -%s for --%s of %s\n", flag.Shorthand, flag.Name, path)
		}
	}
	cmd.LocalFlags().VisitAll(describeFlag)
	cmd.InheritedFlags().VisitAll(describeFlag)
	for _, child := range cmd.Commands() {
		for _, name := range append([]string{child.Name()}, child.Aliases...) {
			describeCommandForTest(child, path+" "+name)
		}
	}
}

func describeMetricsForTest() {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		prometheus.DefaultGatherer.(*prometheus.Registry).Describe(descriptions)
		close(descriptions)
	}()
	for description := range descriptions {
		fmt.Println(description)
	}
}
