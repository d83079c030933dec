package capture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
	"github.com/cri-shim/cri-shim/internal/finding"
	"github.com/cri-shim/cri-shim/runtime"
)

// Examiner knows what kubelet and the pod's author have said of a pod.
type Examiner interface {
	// ReadFilled reads the volumes that kubelet fills, by name. It is called while the pod is frozen, as it may be gone afterwards.
	ReadFilled(context.Context, *runtime.Pod, []*runtime.Container) (map[string]finding.Filled, error)
	// HasOwnHostname reports whether no later pod will have the same.
	HasOwnHostname(*runtime.Pod) bool
	// Examine adds what the pod's spec shows to an observation, and sorts out what is declared.
	Examine(context.Context, Observation) (*finding.Record, error)
}

// Observation is what a capture has seen its source take from outside.
type Observation struct {
	Pod         *runtime.Pod
	Containers  []*runtime.Container
	IsAutomatic bool
	// Frozen is the instant that was saved.
	Frozen time.Time

	Findings finding.List
	Renewed  []string
	// Peers are all that it has talked to or, if its network was not observed, those that it is connected to.
	Peers []netip.AddrPort
	// NodeClients have the address of a client on the node's own network, and the pod's port.
	NodeClients []netip.AddrPort
	Filled      map[string]finding.Filled
	// Mounts are those of volumes that neither a checkpoint nor kubelet fills.
	Mounts []Mount
}

// Mount is a container's view of a path of the node.
type Mount struct {
	Container  *runtime.Container
	Path       string
	Source     string
	IsReadOnly bool
}

func (o *Observation) add(container string, found ...finding.Finding) {
	for _, f := range found {
		f.Container = container
		o.Findings = append(o.Findings, f)
	}
}

// noteInputs reads what has been observed so far. The pod is frozen.
func (c *capture) noteInputs(ctx context.Context) (err error) {
	if c.options.isOwnState {
		return nil // It goes on as itself.
	}
	c.seen = Observation{Pod: c.source.pod, IsAutomatic: c.options.automatic != nil, Frozen: c.manifest.Created}
	for _, ctr := range c.source.containers {
		c.seen.Containers = append(c.seen.Containers, ctr.info)
		c.noteMounts(ctr)
	}
	c.seen.Filled, err = c.examiner.ReadFilled(ctx, c.source.pod, c.seen.Containers)
	if err != nil {
		return err
	}

	traffic, err := readTraffic(c.source.pod)
	c.manifest.ContainersHaveTalked = len(c.source.containers) > 1 && (err != nil || traffic.HasLocalTraffic || c.source.hasUnixServer())
	c.noteSidecars(traffic)
	switch {
	case err == nil:
		c.noteTraffic(traffic)
		return nil
	case c.seen.IsAutomatic || !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("read what was observed in the pod's network: %w", err)
	}
	// Nothing but a checkpoint like this one ends the observing in such a pod's hooks.
	for _, ctr := range c.source.containers {
		c.endObserving = append(c.endObserving, ctr.info.Pid)
	}
	return c.noteOpenConnections()
}

// noteCallers reads who has asked for an input. It comes last while the pod is frozen, since the launch watcher hears of some reads only afterwards.
func (c *capture) noteCallers(context.Context) error {
	if c.options.isOwnState {
		return nil
	}
	for _, ctr := range c.source.containers {
		c.noteHooksFindings(ctr)
	}
	return nil
}

func (c *capture) noteHooksFindings(ctr *container) {
	if ctr.held.Root.Inode(runtimehook.Dir) == (holdings.Inode{}) {
		return
	}
	observed, err := readHookFile(ctr.held.Root, runtimehook.ObservedFile)
	_, flagErr := readHookFile(ctr.held.Root, runtimehook.ObservingFile)
	switch {
	case c.seen.IsAutomatic && errors.Join(err, flagErr) != nil:
		c.seen.add(ctr.name(), finding.Finding{Kind: finding.Obstacle, Cause: "its runtime hooks could not observe all of its start; leave " + runtimehook.Dir + " as it is"})
	case c.seen.IsAutomatic && hasLostWatcher(ctr.held.Root):
		c.seen.add(ctr.name(), finding.Finding{Kind: finding.Obstacle, Cause: "the process that observed its start has ended early; start another pod"})
	case err != nil:
		c.seen.add(ctr.name(), finding.Finding{Kind: finding.Obstacle, Cause: "its runtime hooks did not observe its start; start it with cri-shim/warm-start: manual"})
	}
	found, renewed := runtimehook.ParseObserved(observed)
	c.seen.add(ctr.name(), found...)
	c.seen.Renewed = append(c.seen.Renewed, renewed...)
}

// noteMounts goes by the CRI's mounts, since the others are the runtime's own.
func (c *capture) noteMounts(ctr *container) {
	for _, requested := range ctr.info.Config.GetMounts() {
		if requested.GetImage() != nil {
			continue // Its digest is in the container's settings.
		}
		for _, mount := range ctr.mounts {
			_, isScratch := ctr.owner.Scratch(mount)
			isTerminationLog := ctr.owner.IsTerminationLog(mount)
			if mount.Destination == requested.GetContainerPath() && !isScratch && !isTerminationLog && !mounts.IsWrittenPerPod(mount) {
				c.seen.Mounts = append(c.seen.Mounts, Mount{Container: ctr.info, Path: mount.Destination, Source: mount.Source, IsReadOnly: requested.GetReadonly()})
			}
		}
	}
}

func (c *capture) noteTraffic(traffic nethold.Traffic) {
	c.seen.Peers = traffic.Peers
	c.seen.NodeClients = traffic.NodeClients
	for _, client := range traffic.Clients {
		c.seen.add("", ClientFinding(client))
	}
	if traffic.IsOverLimit {
		c.seen.add("", finding.Finding{Kind: finding.Obstacle, Cause: fmt.Sprintf("it had %d peers or clients, and no more can be observed", nethold.MaxObserved)})
	}
	if c.seen.IsAutomatic {
		c.seen.add("", c.options.automatic.workInHand(traffic)...)
	}
}

// ClientFinding takes a client's address and the pod's port.
func ClientFinding(client netip.AddrPort) finding.Finding {
	return finding.Finding{Kind: finding.Client, Cause: fmt.Sprintf("a client at %s reached its port %d", client.Addr(), client.Port())}
}

// noteOpenConnections takes one on a port that the pod listens on for a client's.
func (c *capture) noteOpenConnections() error {
	held := c.source.held()
	connections, err := holdings.Connections(held)
	if err != nil {
		return err
	}
	listening := listeningPorts(held)
	for _, connection := range connections {
		switch remote := connection.Remote; {
		case remote.Addr() == connection.Local.Addr() || remote.Addr().IsLoopback():
		case slices.Contains(listening, int(connection.Local.Port())):
			c.seen.add("", ClientFinding(netip.AddrPortFrom(remote.Addr(), connection.Local.Port())))
		default:
			c.seen.Peers = append(c.seen.Peers, remote)
		}
	}
	return nil
}

// hasUnixServer reports whether a saved container has bound a Unix socket that another could reach.
func (src *source) hasUnixServer() bool {
	for _, ctr := range src.containers {
		for _, socket := range ctr.held.Sockets {
			if socket.Unix == nil || socket.Unix.Name == "" {
				continue
			}
			if socket.Unix.File == nil {
				return true // An abstract name is the whole pod's.
			}
			mount, _ := ctr.mounts.Locate(socket.Unix.File.Path)
			scratch, _ := ctr.owner.Scratch(mount)
			if slices.ContainsFunc(src.volumes, func(v *volume) bool { return v.dir == scratch.Dir && len(v.saved.Mounts) > 1 }) {
				return true
			}
		}
	}
	return false
}

func listeningPorts(held []*holdings.Holdings) (ports []int) {
	for _, h := range held {
		for _, socket := range h.Sockets {
			if !socket.IsTCP() || socket.IsConnection {
				continue
			}
			_ = socket.Borrow(func(fd int) error { // Its clients then count as peers.
				name, err := unix.Getsockname(fd)
				switch address := name.(type) {
				case *unix.SockaddrInet4:
					ports = append(ports, address.Port)
				case *unix.SockaddrInet6:
					ports = append(ports, address.Port)
				}
				return err
			})
		}
	}
	return ports
}

func (c *capture) ownValues() ownValues {
	own := ownValues{hostname: c.source.pod.Config.GetHostname(), addresses: c.source.pod.IPs()}
	for _, volume := range c.seen.Filled {
		own.tokens = append(own.tokens, volume.Tokens...)
	}
	return own
}

// searchImages adds what a container's saved processes show.
func (c *capture) searchImages(ctx context.Context, ctr *container, set *images.Set) error {
	found, err := ctr.searchMemory(ctx, set, c.ownValues())
	if err != nil {
		return err
	}
	c.seen.add(ctr.name(), found...)
	c.seen.Renewed = append(c.seen.Renewed, ctr.generators.Fresh...)

	// Whatever is declared, each clone would go on from the source's idea of a file that is not the source's.
	files, _, err := set.Files()
	for _, file := range files {
		mount, unsaved := ctr.unsavedVolume(file.GetName())
		if unsaved && !mounts.IsWrittenPerPod(mount) && !slices.Contains(mount.Options, "ro") {
			c.seen.add(ctr.name(), finding.Finding{Kind: finding.Obstacle, Cause: fmt.Sprintf(
				"%.200q is open on a writable volume that is not saved, which clones could corrupt; "+
					"open it in cri-shim/after-restore, keep it in an emptyDir, or name the container in cri-shim/start-cold", file.GetName())})
		}
	}
	return err
}

// examine puts the record of the source's inputs into the manifest.
func (c *capture) examine(ctx context.Context) (err error) {
	for _, pid := range c.endObserving {
		endHooksObserving(pid)
	}
	c.manifest.Inputs, err = c.examiner.Examine(ctx, c.seen)
	return err
}
