// Package term formats what the commands print.
package term

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/cri-shim/cri-shim/internal/background"
)

// Format is the value of the -o flag.
type Format string

// The formats.
const (
	Plain Format = "text"
	JSON  Format = "json"
)

// AddFlag defines -o.
func (f *Format) AddFlag(flags *pflag.FlagSet) {
	*f = Plain
	flags.VarP(f, "format", "o", "print as text or json")
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (f *Format) Type() string { return "format" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	format := Format(value)
	if format != Plain && format != JSON {
		return errors.New("it must be text or json")
	}
	*f = format
	return nil
}

// Print writes value as JSON, or calls plain.
func Print[T any](format Format, value T, plain func()) error {
	if format != JSON {
		plain()
		return nil
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// Text quotes a string that could otherwise send escape sequences to the terminal or fake a line.
func Text(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(s)
	}
	return s
}

// Size formats a number of bytes.
func Size(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// Age formats how long ago something was, as kubectl does.
func Age(t time.Time) string {
	if t.IsZero() {
		return "unknown"
	}
	return duration.HumanDuration(time.Since(t)) + " ago"
}

// DirSize adds up the files in a directory that may be changing.
func DirSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// Progress keeps a status line up to date until stop is called, if standard
// error is a terminal.
func Progress(status func() string) (stop func()) {
	if _, err := unix.IoctlGetTermios(int(os.Stderr.Fd()), unix.TCGETS); err != nil {
		return func() {}
	}
	const clearLine = "\r\x1b[K"
	line := background.NewGroup()
	line.Go(func(ctx context.Context) {
		for start := time.Now(); ctx.Err() == nil; background.Sleep(ctx, 100*time.Millisecond) {
			fmt.Fprintf(os.Stderr, "%s%s (%.1f s)", clearLine, Text(status()), time.Since(start).Seconds())
		}
		fmt.Fprint(os.Stderr, clearLine)
	})
	return line.Close
}
