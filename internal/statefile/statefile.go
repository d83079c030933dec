// Package statefile stores a value as a root-only JSON file that carries a format
// version and is replaced whole or not at all.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

type envelope[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// Format reads and writes one kind of file.
type Format[T any] struct {
	Version int
	// Durable files survive a power cut. State that is void after a reboot does
	// without, and saves two syncs.
	Durable bool
}

// Read loads the file at path.
func (f Format[T]) Read(path string) (T, error) {
	var (
		value T
		raw   envelope[json.RawMessage]
	)
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return value, fmt.Errorf("read %s: %w", path, err)
	}
	if raw.Version != f.Version {
		return value, fmt.Errorf("read %s: it has format version %d and this cri-shim reads %d; install the release that wrote it", path, raw.Version, f.Version)
	}
	if err := json.Unmarshal(raw.Data, &value); err != nil {
		return value, fmt.Errorf("read %s: %w", path, err)
	}
	return value, nil
}

// Encode returns what Write would put in the file.
func (f Format[T]) Encode(value T) ([]byte, error) {
	return json.Marshal(envelope[T]{Version: f.Version, Data: value})
}

// Write replaces the file at path. Writers of one path must take turns.
func (f Format[T]) Write(path string, value T) error {
	data, err := f.Encode(value)
	if err != nil {
		return err
	}
	return Replace(path, data, f.Durable)
}

// Remove deletes the file at path, if there is one, and what a write that was killed has left of it.
func (f Format[T]) Remove(path string) error {
	_ = os.Remove(path + ".tmp")
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || !f.Durable {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Replace puts data at path by way of path+".tmp".
func Replace(path string, data []byte, durable bool) error {
	tmp := path + ".tmp"
	err := os.WriteFile(tmp, data, 0o600)
	if err == nil && durable {
		err = Sync(tmp)
	}
	if err == nil {
		err = os.Rename(tmp, path)
	}
	if err != nil {
		_ = os.Remove(tmp)
		return err
	}
	if durable {
		return Sync(filepath.Dir(path))
	}
	return nil
}

// Sync flushes a file or directory to disk.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// BootID names this boot. Process IDs, cgroups and namespaces in a record mean
// nothing under another one.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})
