package jvm

import (
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	maxReadArguments = 32
	maxScriptBytes   = 128 << 10
)

// conflictingOptions can make a JVM that has any agent exit as it starts.
var conflictingOptions = []string{
	// A program's own system class loader need not be able to take an agent's jar.
	"-Djava.system.class.loader=",
	// These write an archive of classes, which an agent might have changed.
	"-Xshare:dump", "-XX:ArchiveClassesAtExit=", "-XX:+AutoCreateSharedArchive", "-XX:+RecordDynamicDumpInfo",
	"-XX:AOTCacheOutput=", "-XX:AOTMode=record", "-XX:AOTMode=create",
	// This insists on a cache that was made for the same modules, and an agent adds one.
	"-XX:AOTMode=on",
}

// hasConflictingOption looks in the environment, the command, and the scripts and argument files that the command names.
func hasConflictingOption(files files, process *specs.Process, pathDirs []string) bool {
	texts := slices.Concat(process.Env, process.Args)
	for i, argument := range process.Args[:min(len(process.Args), maxReadArguments)] {
		texts = append(texts, files.readStart(absolute(process, strings.TrimPrefix(argument, "@")), maxScriptBytes))
		if i == 0 && !strings.Contains(argument, "/") {
			for _, dir := range pathDirs {
				texts = append(texts, files.readStart(absolute(process, path.Join(dir, argument)), maxScriptBytes))
			}
		}
	}
	all := strings.Join(texts, "\n")
	return slices.ContainsFunc(conflictingOptions, func(option string) bool { return strings.Contains(all, option) })
}
