package jvm

import (
	"path"
	"runtime"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook/preview"
)

const (
	// coreLibrary marks the directory of a JVM's native libraries.
	coreLibrary = "libjava.so"
	// agentLibrary is beside it, unless jlink left out the module java.instrument.
	agentLibrary = "libinstrument.so"
	// timeZones came with Java 8, and so tells it from older versions, which would reject the agent's classes.
	timeZones = "tzdb.dat"
)

// usualDirs hold the JVMs of distributions and of the common base images.
var usualDirs = []string{"/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java"}

// Findings describe a container's JVMs.
type Findings struct {
	// CanLoadAgent says that there is a JVM, and that every one can load the agent. They share one environment.
	CanLoadAgent bool
	HasJava8     bool
}

// Survey looks at the JVMs that the container's command and environment name, and at the others in its image.
// An image that shows no sign of Java is not searched, so that other programs start no later.
func Survey(spec *specs.Spec, files preview.Files, getenv func(string) string) Findings {
	launchers := findLaunchers(files, spec.Process, getenv)
	if len(launchers) == 0 && !slices.ContainsFunc(usualDirs, files.Exists) {
		return Findings{}
	}
	libraryDirs := searchImage(spec.Root.Path)
	for _, launcher := range launchers {
		libraryDirs = append(libraryDirs, libraryDirsOf(files, launcher)...)
	}

	findings := Findings{CanLoadAgent: len(libraryDirs) > 0}
	for _, dir := range libraryDirs {
		// Up to Java 8, the native libraries are one level down, in a directory for the architecture.
		isJava8 := files.Exists(path.Join(dir, "..", timeZones))
		isLater := files.Exists(path.Join(dir, timeZones))
		if !files.Exists(path.Join(dir, agentLibrary)) || !isJava8 && !isLater {
			return Findings{}
		}
		findings.HasJava8 = findings.HasJava8 || isJava8
	}
	return findings
}

// findLaunchers returns the programs named java that the container is set up to run, with links resolved.
func findLaunchers(files preview.Files, process *specs.Process, getenv func(string) string) (launchers []string) {
	dirs := preview.PathDirs(getenv("PATH"))
	for _, variable := range []string{"JAVA_HOME", "JRE_HOME"} {
		if home := getenv(variable); home != "" {
			dirs = append(dirs, path.Join(home, "bin"))
		}
	}
	if len(process.Args) > 0 {
		// The command may also be the script that jlink puts beside java.
		dirs = append(dirs, path.Dir(process.Args[0]))
	}
	for _, dir := range dirs {
		if launcher, exists := files.Resolve(preview.Absolute(process, path.Join(dir, "java"))); exists {
			launchers = append(launchers, launcher)
		}
	}
	return launchers
}

// libraryDirsOf returns nothing for a launcher that is only a script.
func libraryDirsOf(files preview.Files, launcher string) (dirs []string) {
	architecture := runtime.GOARCH
	if architecture == "arm64" {
		architecture = "aarch64"
	}
	home := path.Dir(path.Dir(launcher))
	for _, dir := range []string{"lib", "lib/" + architecture, "jre/lib/" + architecture} {
		if files.Exists(path.Join(home, dir, coreLibrary)) {
			dirs = append(dirs, path.Join(home, dir))
		}
	}
	return dirs
}
