package laterdraw

import "math/rand/v2"

//go:noinline
func New() *rand.Rand { return rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())) }
