package jvm

import (
	"io/fs"
	"os"
	"path"
	"slices"
)

// The search is part of a cold start. It goes breadth first, so these limits cut off only what lies deepest.
const (
	maxSearchedDirs  = 2000
	maxEntriesPerDir = 4096
)

// skippedDirs are large and hold no JVM, or hold only its debug symbols under the same names.
var skippedDirs = []string{
	"usr/include", "usr/lib/debug", "usr/share/doc", "usr/share/locale", "usr/share/man", "usr/share/maven-repo", "usr/share/zoneinfo",
}

// searchImage returns the directories with a JVM's native libraries. It follows no links, and does not look into volumes.
// Nothing can change the image before the container runs, so it needs no os.Root, which would stat every entry.
func searchImage(rootfs string) (libraryDirs []string) {
	queue := []string{"."}
	for next := 0; next < len(queue); next++ {
		dir := queue[next]
		for _, entry := range list(path.Join(rootfs, dir)) {
			switch {
			case entry.Name() == coreLibrary && entry.Type().IsRegular():
				libraryDirs = append(libraryDirs, path.Join("/", dir))
			case entry.IsDir() && len(queue) < maxSearchedDirs:
				name := path.Join(dir, entry.Name())
				if !slices.Contains(skippedDirs, name) {
					queue = append(queue, name)
				}
			}
		}
	}
	return libraryDirs
}

// list returns as much of a directory as can be read.
func list(dir string) []fs.DirEntry {
	opened, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer opened.Close()
	entries, _ := opened.ReadDir(maxEntriesPerDir)
	return entries
}
