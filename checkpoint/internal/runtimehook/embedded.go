package runtimehook

import (
	"embed"
	"io/fs"
)

// addEmbedded adds every file of a tree under the name that it has there.
func (s *Setup) addEmbedded(tree embed.FS) {
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := tree.ReadFile(name)
		s.addFile(name, data)
		return err
	})
	if err != nil {
		// The files are part of the binary, so reading them cannot fail.
		panic(err)
	}
}
