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
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"
)

const maxFileBytes = 1 << 20

func (s *Settings) loadFile() error {
	path := cmp.Or(s.file, DefaultFile)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) && s.file == "" {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	switch {
	case err != nil:
		return err
	case len(data) > maxFileBytes:
		return fmt.Errorf("%s is over the limit of 1 MiB", path)
	case bytes.IndexByte(data, 0) >= 0:
		return fmt.Errorf("%s is not UTF-8 text; save it as UTF-8, not UTF-16", path)
	}
	s.fileContent = data
	if line, err := s.apply(bytes.TrimPrefix(data, []byte("\uFEFF"))); err != nil {
		return fmt.Errorf("%s:%d: %w", path, line, err)
	}
	return nil
}

// FileContent returns the file that was loaded, if one was.
func (s *Settings) FileContent() []byte { return slices.Clone(s.fileContent) }

// HasOtherFile reports whether --config names a file other than the default.
func (s *Settings) HasOtherFile() bool { return s.file != "" && s.file != DefaultFile }

// IsInFile reports whether the file has the key.
func (s *Settings) IsInFile(key string) bool { return s.fileKeys[key] }

// apply returns the line of any error.
func (s *Settings) apply(data []byte) (line int, err error) {
	err = toml.Unmarshal(data, &struct{}{})
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		// Text that was copied from a web page has these, and they look like any other space.
		if lines := bytes.Split(data, []byte("\n")); line <= len(lines) && bytes.ContainsRune(lines[max(line, 1)-1], '\u00A0') {
			return line, errors.New("the line has a no-break space (U+00A0); replace it with an ordinary space")
		}
		return line, fmt.Errorf("%w; each line is key = value, with text, sizes and durations in double quotes", syntax)
	}
	var parser unstable.Parser
	parser.Reset(data)
	s.fileKeys = map[string]bool{}
	for parser.NextExpression() {
		entry := parser.Expression()
		var key []string
		for parts := entry.Key(); parts.Next(); {
			key = append(key, string(parts.Node().Data))
			line = parser.Shape(parts.Node().Raw).Start.Line
		}
		name := strings.Join(key, ".")
		if entry.Kind != unstable.KeyValue {
			return line, fmt.Errorf("there is no section [%.64s]; put every key at the top, spelled like its flag", name)
		}
		if s.fileKeys[name] {
			return line, fmt.Errorf("%s is set twice; remove one", name)
		}
		s.fileKeys[name] = true
		if err := s.set(name, entry.Value()); err != nil {
			return line, err
		}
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
	err := assign(flag, value)
	if errors.As(err, new(missingUnitError)) {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err != nil {
		return fmt.Errorf("%s must be %s", name, typeDescriptions[flag.Value.Type()])
	}
	// Each command would look for it from its own working directory.
	if strings.Contains(flag.Usage, "`directory`") && !filepath.IsAbs(flag.Value.String()) {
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
	if !slices.Contains(acceptedKinds(flag), value.Kind) {
		return errors.ErrUnsupported
	}
	text := string(value.Data)
	if value.Kind != unstable.String {
		text = strings.ReplaceAll(text, "_", "") // TOML allows 1_000.
	}
	return flag.Value.Set(text)
}

func acceptedKinds(flag *pflag.Flag) []unstable.Kind {
	switch flag.Value.Type() {
	case "bool":
		return []unstable.Kind{unstable.Bool}
	case "int":
		return []unstable.Kind{unstable.Integer}
	case "size":
		return []unstable.Kind{unstable.String, unstable.Integer, unstable.Float}
	default:
		// A bare number may be a list of one CPU, or the duration 0.
		return []unstable.Kind{unstable.String, unstable.Integer}
	}
}

var typeDescriptions = map[string]string{
	"bool":        "true or false, without quotes",
	"int":         "a whole number, without quotes",
	"string":      "text in double quotes",
	"duration":    durationExamples,
	"size":        `a size such as "512Mi" or "4Gi"`,
	"stringSlice": `a list such as ["a", "b"]`,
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
