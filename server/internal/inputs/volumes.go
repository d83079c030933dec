package inputs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/finding"
	"github.com/cri-shim/cri-shim/server/internal/identity"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

// filledFindings returns the volumes that kubelet fills anew for each pod, and notes what the others hold.
func filledFindings(seen capture.Observation, described *agentapi.Pod, record *finding.Record) (found finding.List) {
	record.Equal.Filled = map[string]string{}
	for name, volume := range seen.Filled {
		record.Equal.Filled[name] = volume.Digest
		f := finding.Finding{Kind: finding.Volume, Name: name, Cause: fmt.Sprintf("volume %q differs from pod to pod", name)}
		switch {
		case isPerPodVolume(f.Entry(), volume, described):
			found = append(found, f)
		case volume.IsPerPod && f.DeclaredBy(podspec.MayDiffer(seen.Pod.Config)) == "":
			f.Kind, f.Cause = finding.Obstacle, f.Cause+", and may hold a Secret too; give the pod's own fields a downwardAPI volume, and declare that"
			found = append(found, f)
		}
	}
	return found
}

// isPerPodVolume is false for one that may hold a Secret.
func isPerPodVolume(entry string, volume finding.Filled, described *agentapi.Pod) bool {
	if described != nil {
		return slices.Contains(described.PerPod, entry)
	}
	return volume.IsPerPod && volume.Kind == "downward-api"
}

// mountFindings returns the volumes that are not saved and cannot be compared, and notes what the others hold.
func mountFindings(ctx context.Context, seen capture.Observation, described *agentapi.Pod, record *finding.Record) (found finding.List) {
	for _, mount := range seen.Mounts {
		container := mount.Container.Name()
		names := volumeNames(described, container, mount.Path, mount.Source)
		f := finding.Finding{Kind: finding.Volume, Name: names[0], Aliases: names[1:], Container: container}
		whyNot := errWritable
		if mount.IsReadOnly {
			var read content
			read, whyNot = sumContent(ctx, mount.Source)
			if whyNot == nil && read.changed.After(time.Unix(0, mount.Container.Status.GetCreatedAt())) {
				whyNot = errChanged
			}
			if whyNot == nil {
				record.Equal.Mounts = append(record.Equal.Mounts, finding.Mount{Container: container, Path: mount.Path, Digest: read.digest})
				continue
			}
		}
		f.Cause = fmt.Sprintf("volume %.100q at %.100q is not saved, and is not compared since %.100v", f.Name, mount.Path, whyNot)
		// The next pod's may be compared, as a secret that has just been rotated must be.
		if !errors.Is(whyNot, errWritable) && !errors.Is(whyNot, errTooLarge) && !errors.Is(whyNot, errNotPlain) {
			f.MayBeSecret = true
			f.Cause += "; if that is usual and it holds no secret, declare " + f.Entry()
		}
		found = append(found, f)
	}
	return found
}

// volumeNames returns those by which a mount can be declared, the best first. Only the agent knows the one in the pod's spec.
func volumeNames(described *agentapi.Pod, container, mountPath, source string) (names []string) {
	if described != nil {
		for _, mount := range described.Mounts {
			if mount.Container == container && path.Join("/", mount.Path) == path.Join("/", mountPath) {
				names = append(names, mount.Volume)
			}
		}
	}
	names = append(names, path.Join("/", mountPath))
	if name := identity.VolumeName(source); name != "" {
		names = append(names, name)
	}
	return names
}
