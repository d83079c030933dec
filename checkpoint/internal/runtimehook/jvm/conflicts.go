package jvm

import (
	"slices"
	"strings"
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

// HasConflictingOption reports whether the text of a container's start has an option that forbids an agent.
func HasConflictingOption(startText string) bool {
	return slices.ContainsFunc(conflictingOptions, func(option string) bool { return strings.Contains(startText, option) })
}
