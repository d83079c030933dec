// Package random gives a clone random numbers of its own. It searches saved memory for the generators that
// can be made to reseed, and changes them in the restored processes before those run. The checkpoint stays as it was.
package random

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

// File is the name of the Findings in a container's directory of a checkpoint.
const File = "random.json"

// maxPlaces bounds each list. OpenSSL has two generators for each thread.
const maxPlaces = 150_000

// windowBytes covers the largest thing that a search looks at.
const windowBytes = 256

// Findings are the generators of one container.
type Findings struct {
	Places
	Report
	// Obstacle, if set, is why no clone could have random numbers of its own.
	Obstacle string `json:"obstacle,omitempty"`
}

// Places are where a restore changes memory.
type Places struct {
	// ForkIDs are those of OpenSSL's generators.
	ForkIDs []Place `json:"forkIDs,omitempty"`
	// ForkFlags are words that a fork would have set to zero.
	ForkFlags []Place  `json:"forkFlags,omitempty"`
	Markers   []Marker `json:"markers,omitempty"`
}

// Place is an address in a process, whose ID is the container's own.
type Place struct {
	Process uint32 `json:"process"`
	Address uint64 `json:"address"`
}

// Marker is that of a runtime hook.
type Marker struct {
	Place
	runtimehook.Marker
}

// CheckSize refuses lists that are over the limit.
func (p Places) CheckSize() error {
	if max(len(p.ForkIDs), len(p.ForkFlags), len(p.Markers)) > maxPlaces {
		return fmt.Errorf("it has over %d random number generators", maxPlaces)
	}
	return nil
}

// Addresses returns, for each process, an address in every page that Refresh writes to.
func (p Places) Addresses() map[uint32][]uint64 {
	addresses := map[uint32][]uint64{}
	for _, place := range slices.Concat(p.ForkIDs, p.ForkFlags) {
		addresses[place.Process] = append(addresses[place.Process], place.Address)
	}
	for _, m := range p.Markers {
		addresses[m.Process] = append(addresses[m.Process], m.Address, m.Address+runtimehook.MarkerBytes-1)
		if m.TargetBytes > 0 {
			addresses[m.Process] = append(addresses[m.Process], m.Target, m.Target+uint64(m.TargetBytes)-1)
		}
	}
	return addresses
}

// Find searches the saved memory, so it takes none of the frozen time.
func Find(ctx context.Context, set *images.Set, notes Notes) (Findings, error) {
	found := Findings{Obstacle: notes.obstacle}
	err := set.EachProcess(func(pid uint32, areas []images.Area) error {
		found.Obstacle = cmp.Or(found.Obstacle, notes.obstacleInImages(pid, areas))
		s := newSearch(pid, areas)
		if err := set.ReadMemory(ctx, pid, windowBytes, s.visit); err != nil {
			return fmt.Errorf("search the memory of process %d: %w", pid, err)
		}
		s.addPlaces(&found.Places)
		s.addToReport(&found.Report, notes.goProcesses[pid])
		return found.CheckSize()
	})
	return found, err
}
