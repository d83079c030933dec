package capture

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/internal/usedvolume"
	"github.com/cri-shim/cri-shim/internal/finding"
	"github.com/cri-shim/cri-shim/internal/sidecar"
	"github.com/cri-shim/cri-shim/runtime"
)

// sidecarsOf describes the containers that start cold to the observer of the network, given those that run or are about to.
func sidecarsOf(pod *runtime.Pod, containers []*runtime.Container) (sidecars nethold.Sidecars) {
	startsCold := func(c *runtime.Container) bool { return sidecar.StartsCold(pod.Config.GetAnnotations(), c.Name()) }
	for _, c := range containers {
		if !startsCold(c) {
			continue
		}
		// Root's processes can become any user.
		user := c.Spec.Process.User.UID
		hasOwnUser := user != 0 && !slices.ContainsFunc(containers, func(other *runtime.Container) bool { return !startsCold(other) && other.Spec.Process.User.UID == user })
		if hasOwnUser && sidecar.IsInjected(c.Name()) {
			sidecars.Proxies = append(sidecars.Proxies, user)
			continue
		}
		sidecars.HasOthers = true
		if hasOwnUser {
			sidecars.Users = append(sidecars.Users, user)
		}
	}
	return sidecars
}

func (src *source) hasEndedFirst(other *runtime.Container) bool {
	ended := other.Status.GetFinishedAt()
	return ended != 0 && !slices.ContainsFunc(src.containers, func(c *container) bool { return c.info.Status.GetStartedAt() < ended })
}

// addSidecar notes the saved volumes that it can write to, which include /dev/shm.
func (src *source) addSidecar(info *runtime.Container) {
	src.sidecars = append(src.sidecars, info)
	for _, mount := range info.Spec.Mounts {
		scratch, ok := mounts.OwnerOf(src.pod, info).Scratch(mount)
		i := slices.IndexFunc(src.volumes, func(v *volume) bool { return v.dir == scratch.Dir })
		if ok && i >= 0 && !slices.Contains(mount.Options, "ro") {
			src.volumes[i].saved.Sidecar = info.Name()
		}
	}
}

// otherLeftOut are the containers that run, were not selected, and do not start cold either.
func (src *source) otherLeftOut() []string {
	return slices.DeleteFunc(slices.Clone(src.leftOut), func(name string) bool { return sidecar.StartsCold(src.pod.Config.GetAnnotations(), name) })
}

// noteSidecars adds what the saved containers may have taken from those that start cold, unseen on the network. The pod is frozen.
func (c *capture) noteSidecars(traffic nethold.Traffic) {
	listening := listeningPorts(c.source.held())
	for _, client := range traffic.Proxied {
		if slices.Contains(listening, int(client.Port())) {
			c.seen.add("", ClientFinding(client))
		}
	}

	exempt := sidecarsOf(c.source.pod, slices.Concat(c.seen.Containers, c.source.sidecars))
	for _, ctr := range c.source.containers {
		if user, isShared := ctr.runsAsAny(slices.Concat(exempt.Proxies, exempt.Users)); isShared {
			c.seen.add(ctr.name(), finding.Finding{Kind: finding.Obstacle, Cause: fmt.Sprintf(
				"a process runs as user %d, as a container that starts cold does, so their connections cannot be told apart; give that container a runAsUser of its own", user)})
		}
	}
	c.noteChannels(exempt.HasOthers)
}

func (c *container) runsAsAny(users []uint32) (user uint32, _ bool) {
	if len(users) == 0 {
		return 0, false
	}
	pids, _ := c.pids() // They have just been inspected.
	for _, pid := range pids {
		process, _ := procfs.NewProc(pid)
		status, _ := process.NewStatus()
		if i := slices.IndexFunc(users, func(user uint32) bool { return slices.Contains(status.UIDs[:], uint64(user)) }); i >= 0 {
			return users[i], true
		}
	}
	return 0, false
}

// listSharedVolume is a volume's init files, for one that a sidecar can write to. Only what the saved processes are writing is known
// to be theirs. The rest counts as if init containers had written it: it is equal in a clone, or declared and then left out.
func (c *capture) listSharedVolume(ctx context.Context, i int, firstSeen layer.Listing) (layer.Listing, error) {
	volume := c.source.volumes[i]
	written := usedvolume.Held{}
	for j, ctr := range c.source.containers {
		set, err := images.Open(c.imagesDir(j))
		if err != nil {
			return nil, err
		}
		held, err := usedvolume.HeldFiles(set, ctr.mounts, ctr.owner, volume.dir)
		if err != nil {
			return nil, err
		}
		maps.Copy(written, held.Written())
	}
	archive, err := os.Open(c.path(format.VolumePath(i)))
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	saved, err := layer.NewIndex(ctx, archive)
	if err != nil {
		return nil, err
	}

	listing := layer.Listing{}
	maps.Copy(listing, firstSeen)
	for name := range saved.Names() {
		if written.HasWithin(name) {
			continue
		}
		if listing[name], err = saved.Digest(ctx, name); err != nil {
			return nil, err
		}
	}
	if changed := listing.Differences(firstSeen); len(changed) > 0 {
		c.seen.add("", finding.Finding{Kind: finding.Volume, Name: volume.saved.Name, Cause: fmt.Sprintf(
			"container %q starts cold and may have written %.100q in volume %q, which a clone does not get; if it only reads there, mount it read-only",
			volume.saved.Sidecar, changed[0], volume.saved.Name)})
	}
	return listing, nil
}
