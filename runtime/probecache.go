package runtime

import (
	"io/fs"
	"os"
	"sync"
)

// probeCache remembers what a program answered about itself, which saves a process
// start per call. It holds one answer per path, until the file there is replaced.
// A nil cache remembers nothing.
type probeCache[T any] struct {
	mu      sync.Mutex
	entries map[string]probeEntry[T]
}

type probeEntry[T any] struct {
	file   fs.FileInfo
	answer T
}

// get returns the answer for the program at path, from probe if need be. A failure is not remembered.
func (c *probeCache[T]) get(path string, probe func() (T, error)) (T, error) {
	file, err := os.Stat(path)
	if c == nil || err != nil {
		return probe()
	}
	c.mu.Lock()
	entry, ok := c.entries[path]
	c.mu.Unlock()
	if ok && os.SameFile(entry.file, file) && entry.file.ModTime().Equal(file.ModTime()) {
		return entry.answer, nil
	}

	// The lock is not held meanwhile, so that a hung program delays only its own caller.
	answer, err := probe()
	if err != nil {
		return answer, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]probeEntry[T]{}
	}
	c.entries[path] = probeEntry[T]{file: file, answer: answer}
	return answer, nil
}
