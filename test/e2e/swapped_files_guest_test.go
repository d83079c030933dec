//go:build e2e && vm

package e2e

import "testing"

func TestGuestNonRootUserGetsNoOtherOwnersFile(t *testing.T) {
	source := confinedPod(t, "sibling", "app").asUser("sibling").asUser("app")
	putMarkers(t, source.volume("empty-dir", "work"))
	source.run().eval("app", "os.mkdir('/work/dir'); open('/work/dir/file', 'w').write(%q); %s", ownText, holdDescriptor)
	dir := source.checkpoint()
	source.clone().restore(dir).expect("app", readDescriptor, "b'"+ownText+"'")

	clone := source.clone().prepare(dir).start("sibling")
	clone.eval("sibling", swapInMarker)
	clone.requireStartRefused(readDescriptor, "/work/dir/file", "may not open")
}
