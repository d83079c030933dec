package main

import (
	"fmt"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/term"
)

// printGenerators adds to a checkpoint's description what becomes of its random numbers in a clone.
func printGenerators(generators *checkpoint.Generators) {
	switch {
	case generators == nil:
		fmt.Println("  random       not recorded: an earlier release took this checkpoint, without runtime hooks")
		return
	case generators.Obstacle != "":
		fmt.Printf("  random       cannot be made fresh: %s\n", term.Text(generators.Obstacle))
		return
	}
	if len(generators.Fresh) > 0 {
		fmt.Printf("  random       fresh in each clone: %s\n", term.Text(strings.Join(generators.Fresh, "; ")))
	}
	if len(generators.Copied) > 0 {
		fmt.Printf("  random       the same in each clone: %s\n", term.Text(strings.Join(generators.Copied, "; ")))
	}
}
