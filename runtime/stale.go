package runtime

import (
	"cmp"
	"fmt"
	"maps"
	"os/exec"
	"reflect"
	"slices"
)

// staleness says how a twin has drifted from its handler, or returns "".
func staleness(original, twin handler, v Variant, stateDir string) string {
	root, ok := parseTwinRoot(twin.Options.Root)
	if !ok {
		return "its Root was edited"
	}
	if root.stateDir != stateDir {
		return fmt.Sprintf("it names the state directory %s, and cri-shim uses %s (see --state-dir)", root.stateDir, stateDir)
	}
	if binary := cmp.Or(original.Options.BinaryName, "runc"); root.runc != binary {
		return fmt.Sprintf("it runs %s, and the handler runs %s", root.runc, binary)
	}
	if _, err := exec.LookPath(twin.Options.BinaryName); err != nil {
		return fmt.Sprintf("%s is gone", twin.Options.BinaryName)
	}
	own := []string{"options"}
	if v.CNIDir != "" {
		own = append(own, "cniConfDir")
	}
	if key := firstDifference(original.settings, twin.settings, own...); key != "" {
		return "the handler's " + key + " has changed"
	}
	if key := firstDifference(original.settings.child("options"), twin.settings.child("options"), "BinaryName", "Root"); key != "" {
		return "the handler's option " + key + " has changed"
	}
	return ""
}

// firstDifference counts an absent setting as its zero value: containerd spells
// out the defaults of its built-in handler, and of no other.
func firstDifference(a, b table, except ...string) string {
	a, b = a.without(except...), b.without(except...)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	for _, key := range keys {
		if !reflect.DeepEqual(a[key], b[key]) && (a.isSet(key) || b.isSet(key)) {
			return key
		}
	}
	return ""
}
