package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"
)

const maxFileSize = 1 << 20

func (s *Settings) loadFile() error {
	path := cmp.Or(s.file, defaultFile)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) && s.file == "" {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	switch {
	case err != nil:
		return err
	case len(data) > maxFileSize:
		return fmt.Errorf("%s is over the limit of 1 MiB", path)
	case bytes.IndexByte(data, 0) >= 0:
		return fmt.Errorf("%s is not UTF-8 text; save it as UTF-8, not UTF-16", path)
	}
	if line, err := s.apply(bytes.TrimPrefix(data, []byte("\uFEFF"))); err != nil {
		return fmt.Errorf("%s:%d: %w", path, line, err)
	}
	return nil
}

// apply returns the line of any error.
func (s *Settings) apply(data []byte) (line int, err error) {
	if syntax, ok := errors.AsType[*toml.DecodeError](toml.Unmarshal(data, &struct{}{})); ok {
		line, _ := syntax.Position()
		return line, fmt.Errorf("%w; each line is key = value, with text, sizes and durations in double quotes", syntax)
	}
	var parser unstable.Parser
	seen := map[string]bool{}
	for parser.Reset(data); parser.NextExpression(); {
		var key []string
		entry := parser.Expression()
		for parts := entry.Key(); parts.Next(); {
			key, line = append(key, string(parts.Node().Data)), parser.Shape(parts.Node().Raw).Start.Line
		}
		name := strings.Join(key, ".")
		if entry.Kind != unstable.KeyValue {
			return line, fmt.Errorf("there is no section [%.64s]; put every key at the top, spelled like its flag", name)
		} else if seen[name] {
			return line, fmt.Errorf("%s is set twice; remove one", name)
		} else if err := s.set(name, entry.Value()); err != nil {
			return line, err
		}
		seen[name] = true
	}
	return line, parser.Error()
}

func (s *Settings) set(name string, value *unstable.Node) error {
	flag := s.flags.Lookup(name)
	if flag == nil {
		return fmt.Errorf("unknown key %.64q; did you mean %s?", name, s.nearestKey(name))
	}
	if flag.Changed {
		// Flags win, and the file must still be right for the day that the flag goes.
		return New().set(name, value)
	}
	if err := assign(flag, value); err != nil {
		return fmt.Errorf("%s must be %s", name, describeType(flag))
	}
	// Each command would look for it from its own working directory.
	if text := flag.Value.String(); strings.Contains(flag.Usage, "`directory`") && !filepath.IsAbs(text) {
		return fmt.Errorf("%s must be an absolute path", name)
	}
	return s.check()
}

func assign(flag *pflag.Flag, value *unstable.Node) error {
	list, isList := flag.Value.(pflag.SliceValue)
	if isList && value.Kind == unstable.Array {
		var items []string
		for children := value.Children(); children.Next(); {
			if children.Node().Kind != unstable.String {
				return errors.ErrUnsupported
			}
			items = append(items, string(children.Node().Data))
		}
		return list.Replace(items)
	}
	wanted := map[string]unstable.Kind{"bool": unstable.Bool, "int": unstable.Integer}[flag.Value.Type()]
	// A bare number may also be a size, a list of one CPU, or the duration 0.
	if value.Kind != cmp.Or(wanted, unstable.String) && (value.Kind != unstable.Integer || wanted == unstable.Bool) {
		return errors.ErrUnsupported
	}
	return flag.Value.Set(string(value.Data))
}

func describeType(flag *pflag.Flag) string {
	return map[string]string{
		"bool": "true or false, without quotes", "int": "a whole number, without quotes", "string": "text in double quotes",
		"duration": `a duration such as "90s" or "1h30m"`, "size": `a size such as "512Mi" or "4Gi"`, "stringSlice": `a list such as ["a", "b"]`,
	}[flag.Value.Type()]
}

func (s *Settings) nearestKey(name string) (nearest string) {
	name = strings.ToLower(name[:min(len(name), 64)])
	s.flags.VisitAll(func(f *pflag.Flag) {
		if nearest == "" || levenshtein.ComputeDistance(name, f.Name) < levenshtein.ComputeDistance(name, nearest) {
			nearest = f.Name
		}
	})
	return nearest
}

// Write prints the settings as a configuration file.
func (s *Settings) Write(w io.Writer) {
	s.flags.VisitAll(func(f *pflag.Flag) { fmt.Fprintf(w, "%s = %s\n", f.Name, tomlValue(f)) })
}

func tomlValue(f *pflag.Flag) string {
	if kind := f.Value.Type(); kind == "bool" || kind == "int" {
		return f.Value.String()
	}
	// JSON's strings and lists of them are TOML too.
	encoded, _ := json.Marshal(f.Value.String())
	if list, ok := f.Value.(pflag.SliceValue); ok {
		encoded, _ = json.Marshal(append([]string{}, list.GetSlice()...))
	}
	return string(encoded)
}
