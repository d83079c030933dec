package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// epoch is the time of every file and image.
var epoch = time.Unix(0, 0).UTC()

// archive returns a tar file that depends only on the names and contents of the files below dir,
// and on which are executable or sticky. Root owns them all, and any user can read them.
func archive(dir string) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	root := os.DirFS(dir)
	err := fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return addFile(writer, root, path)
	})
	if err != nil {
		return nil, fmt.Errorf("archive %s: %w", dir, err)
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return buffer.Bytes(), nil
}

func addFile(writer *tar.Writer, root fs.FS, path string) error {
	info, err := fs.Lstat(root, path)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: path, Mode: modeInImage(info.Mode()), ModTime: epoch}
	if info.IsDir() {
		header.Typeflag = tar.TypeDir
		header.Name += "/"
		return writer.WriteHeader(header)
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a plain file nor a directory", path)
	}
	content, err := fs.ReadFile(root, path)
	if err != nil {
		return err
	}
	header.Size = int64(len(content))
	if err := writer.WriteHeader(header); err != nil {
		return err
	}
	_, err = writer.Write(content)
	return err
}

func modeInImage(mode fs.FileMode) int64 {
	switch {
	case mode.IsDir() && mode&fs.ModeSticky != 0:
		return 0o1777
	case mode&0o100 != 0:
		return 0o755
	default:
		return 0o644
	}
}
