package cluster

import (
	"bytes"
	"embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"sigs.k8s.io/yaml"
)

//go:embed files
var files embed.FS

// render fills in one of the templates in files.
func render(name string, values any) (string, error) {
	functions := template.FuncMap{"render": render, "json": yamlToJSON, "words": strings.Fields}
	t, err := template.New(name).Funcs(functions).ParseFS(files, "files/"+name)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = t.Execute(&text, values)
	return strings.TrimSpace(text.String()), err
}

func yamlToJSON(text string) (string, error) {
	compact, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return "", err
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, compact, "", "    ")
	return indented.String(), err
}

// unpack creates a list of files below root. The list starts with a comment, and
// each entry with a line of one of these forms:
//
//	--- /a/file, followed by its content; it is executable if that starts with #!
//	--- /a/directory/
//	--- /a/link -> target
func unpack(root, list string) error {
	entries := strings.Split(list, "\n--- ")
	for _, entry := range entries[1:] {
		header, content, _ := strings.Cut(entry, "\n")
		if err := createEntry(root, header, strings.TrimSpace(content)+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func createEntry(root, header, content string) error {
	name, target, isLink := strings.Cut(header, " -> ")
	path := root + name
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	switch {
	case isLink:
		return os.Symlink(target, path)
	case strings.HasSuffix(name, "/"):
		return nil // A path that ends in a slash is its own filepath.Dir.
	case strings.HasPrefix(content, "#!"):
		return os.WriteFile(path, []byte(content), 0o755)
	default:
		return os.WriteFile(path, []byte(content), 0o644)
	}
}
