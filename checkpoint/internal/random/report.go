package random

import (
	"maps"
	"path"
	"regexp"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

// Report names the generators that were recognised.
type Report struct {
	// Fresh ones differ in each clone.
	Fresh []string `json:"fresh,omitempty"`
	// Copied ones go on in each clone as they would have in the source.
	Copied []string `json:"copied,omitempty"`
	// LacksHook says that a runtime hook would have made one of those fresh.
	LacksHook bool `json:"lacksHook,omitempty"`
}

// library is a runtime or a library that is recognised by the name of its file.
type library struct {
	file       *regexp.Regexp
	generators string
	// hook, if there is one, refreshes the generators.
	hook runtimehook.Kind
}

var jvmFile = regexp.MustCompile(`^libjvm\.so$`)

var libraries = []library{
	{file: regexp.MustCompile(`^(lib)?python[\d.]*t?(\.so.*)?$`), generators: "Python's random", hook: runtimehook.Python},
	{file: regexp.MustCompile(`^mtrand\..*so$`), generators: "numpy's global generator", hook: runtimehook.Numpy},
	{file: regexp.MustCompile(`^(node|nodejs|libnode\.so.*)$`), generators: "Node's Math.random and crypto caches", hook: runtimehook.Node},
	{file: regexp.MustCompile(`^(lib)?ruby[-\d.]*(\.so.*)?$`), generators: "Ruby's rand", hook: runtimehook.Ruby},
	{file: jvmFile, generators: "Java's SecureRandom and Math.random", hook: runtimehook.JVM},
	{file: jvmFile, generators: "Java's ThreadLocalRandom and instances of Random"},
	{file: regexp.MustCompile(`^libcoreclr\.so$`), generators: ".NET's Random"},
	{file: regexp.MustCompile(`^(lib)?php(-fpm|-cgi)?[\d.]*(\.so)?$`), generators: "PHP's mt_rand"},
	{file: regexp.MustCompile(`^(lib)?perl[\d.]*(\.so.*)?$`), generators: "Perl's rand"},
	{file: regexp.MustCompile(`^beam\.smp$`), generators: "Erlang's rand"},
	{file: regexp.MustCompile(`^(bun|deno)$`), generators: "the generators of Bun or Deno"},
	{file: regexp.MustCompile(`^(mariadbd|mysqld)$`), generators: "SQL's RAND, UUID and UUID_SHORT"},
	{file: regexp.MustCompile(`^libsqlite3\.so`), generators: "SQLite's random()"},
	{file: regexp.MustCompile(`^libcrypto\.so\.(0\.9|1\.0|10$)`), generators: "OpenSSL before 1.1"},
	{file: regexp.MustCompile(`^libgnutls\.so`), generators: "GnuTLS"},
	{file: regexp.MustCompile(`^libgcrypt\.so`), generators: "libgcrypt"},
	{file: regexp.MustCompile(`^libfreebl(priv)?3\.so$`), generators: "NSS"},
}

func (s *search) addToReport(report *Report, isGo bool) {
	if s.hasOpenSSL {
		add(&report.Fresh, "OpenSSL")
	}
	if s.hasOtherOpenSSL {
		add(&report.Copied, "an unknown version of OpenSSL")
	}
	wiped := slices.Collect(maps.Values(s.wiped))
	if slices.Contains(wiped, holdsFlag) {
		add(&report.Fresh, "a library that watches MADV_WIPEONFORK")
	}
	if slices.Contains(wiped, holdsData) {
		add(&report.Copied, "data in memory with MADV_WIPEONFORK")
	}
	if slices.ContainsFunc(s.areas, func(area images.Area) bool { return area.File == "/dev/"+GenerationFile }) {
		add(&report.Fresh, "a library that watches /dev/"+GenerationFile)
	}
	if isGo {
		add(&report.Copied, "Go's math/rand")
	}
	s.addLibraries(report)
}

func (s *search) addLibraries(report *Report) {
	hooks := map[runtimehook.Kind]bool{}
	seeded := map[runtimehook.Kind]bool{}
	for _, marker := range s.markers {
		hooks[marker.Kind] = true
		seeded[marker.Kind] = seeded[marker.Kind] || marker.IsSeeded()
	}
	for _, l := range libraries {
		isMapped := slices.ContainsFunc(s.areas, func(area images.Area) bool { return area.IsExecutable && l.file.MatchString(path.Base(area.File)) })
		switch {
		case seeded[l.hook]:
			add(&report.Copied, l.generators+" (seeded by the program)")
		case hooks[l.hook]:
			add(&report.Fresh, l.generators)
		case isMapped && l.hook != 0:
			add(&report.Copied, l.generators+" (no runtime hook)")
			report.LacksHook = true
		case isMapped:
			add(&report.Copied, l.generators)
		}
	}
}

func add(names *[]string, name string) {
	if !slices.Contains(*names, name) {
		*names = append(*names, name)
	}
}
