// Command program has a package for each way to take an input that its file shows, and three that take none.
package main

import (
	"fmt"

	"example.com/program/clock"
	"example.com/program/clock2"
	"example.com/program/draws"
	"example.com/program/indirect"
	"example.com/program/laterchacha"
	"example.com/program/laterclock"
	"example.com/program/laterdraw"
	"example.com/program/laterseeded"
	"example.com/program/name"
	"example.com/program/passes"
	"example.com/program/reads"
	"example.com/program/seeded"
	"example.com/program/tag"
	"example.com/program/weak"
	"example.com/program/weak2"
)

func main() {
	fmt.Println(seeded.Started, clock.Value, clock2.Value, draws.Value, indirect.Value, name.Value, passes.Value, reads.Value, seeded.Value, weak.Value, weak2.Value)
	fmt.Println(laterchacha.New().Int(), laterclock.New().Int(), laterdraw.New().Int(), tag.Settings{})
	fmt.Println(laterseeded.New())
}
