package compat

import (
	"fmt"
	goruntime "runtime"
	"slices"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/creds"
	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/inventory"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pstree"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images/imagestest"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// newSpec is what containerd makes for an ordinary container, cut down to one of each thing.
func newSpec() *specs.Spec {
	capabilities := []string{"CAP_CHOWN", "CAP_KILL"}
	return &specs.Spec{
		Root: &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: []string{"server", "--password=hunter2"},
			Env:  []string{"PASSWORD=hunter2", "HOSTNAME=first"},
			Cwd:  "/",
			User: specs.User{UID: 1000, GID: 2000, AdditionalGids: []uint32{2000, 3000}},
			Capabilities: &specs.LinuxCapabilities{
				Bounding:  slices.Clone(capabilities),
				Permitted: slices.Clone(capabilities),
				Effective: slices.Clone(capabilities),
			},
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1024, Hard: 4096}},
		},
		Mounts: []specs.Mount{
			{Destination: "/data", Type: "bind", Source: "/volumes/first", Options: []string{"rbind", "rw"}},
			{Destination: "/proc", Type: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Options: []string{"ro"}},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace},
				{Type: specs.MountNamespace},
				{Type: specs.NetworkNamespace, Path: "/proc/10/ns/net"},
				{Type: specs.IPCNamespace, Path: "/proc/10/ns/ipc"},
				{Type: specs.UTSNamespace, Path: "/proc/10/ns/uts"},
			},
			Devices:       []specs.LinuxDevice{{Path: "/dev/fuse", Type: "c", Major: 10, Minor: 229}},
			MaskedPaths:   []string{"/proc/version", "/proc/not-in-this-kernel"},
			ReadonlyPaths: []string{"/proc/sys", "/proc/nor-this"},
		},
	}
}

// savedContainer is a container's CRIU images and the spec that they are checked against.
// Process 1 has the threads 1 and 2, process 3 has 3 and 4, and process 5 is a zombie.
type savedContainer struct {
	spec      *specs.Spec
	nodeIDs   *core.TaskKobjIdsEntry
	processes []*pstree.PstreeEntry
	ids       map[uint32]*core.TaskKobjIdsEntry
	threads   map[uint32]*core.CoreEntry
	filters   []*seccomp.SeccompFilter
	mounts    []*mnt.MntEntry
}

var liveThreads = []uint32{1, 2, 3, 4}

// CRIU's task states.
const (
	taskAlive = 1
	taskDead  = 2
)

// capabilityWords encodes a set as CRIU does.
func capabilityWords(numbers ...int) []uint32 {
	words := make([]uint32, 2)
	for _, number := range numbers {
		words[number/32] |= 1 << (number % 32)
	}
	return words
}

func setUser(c *creds.CredsEntry, uid, gid uint32) {
	c.Uid, c.Euid, c.Suid, c.Fsuid = &uid, &uid, &uid, &uid
	c.Gid, c.Egid, c.Sgid, c.Fsgid = &gid, &gid, &gid, &gid
}

func newThread() *core.CoreEntry {
	credentials := &creds.CredsEntry{
		Groups: []uint32{2000, 3000},
		CapBnd: capabilityWords(unix.CAP_CHOWN, unix.CAP_KILL),
		CapPrm: capabilityWords(),
		CapEff: capabilityWords(),
		CapInh: capabilityWords(),
	}
	setUser(credentials, 1000, 2000)
	return &core.CoreEntry{Mtype: architectures[goruntime.GOARCH].Enum(), ThreadCore: &core.ThreadCoreEntry{Creds: credentials}}
}

// newNamespaceIDs numbers the namespaces from first. The user namespace is always the node's.
func newNamespaceIDs(first uint32) *core.TaskKobjIdsEntry {
	return &core.TaskKobjIdsEntry{
		PidNsId:  new(first),
		NetNsId:  new(first + 1),
		IpcNsId:  new(first + 2),
		UtsNsId:  new(first + 3),
		MntNsId:  new(first + 4),
		UserNsId: new(uint32(99)),
	}
}

func newSavedContainer() *savedContainer {
	c := &savedContainer{
		spec:    newSpec(),
		nodeIDs: newNamespaceIDs(10),
		processes: []*pstree.PstreeEntry{
			{Pid: new(uint32(1)), Threads: []uint32{1, 2}},
			{Pid: new(uint32(3)), Ppid: new(uint32(1)), Threads: []uint32{3, 4}},
			{Pid: new(uint32(5)), Ppid: new(uint32(1)), Threads: []uint32{777}},
		},
		ids:     map[uint32]*core.TaskKobjIdsEntry{1: newNamespaceIDs(20), 3: newNamespaceIDs(20), 5: {}},
		threads: map[uint32]*core.CoreEntry{5: {Tc: &core.TaskCoreEntry{TaskState: new(uint32(taskDead))}}},
	}
	for _, tid := range liveThreads {
		c.threads[tid] = newThread()
	}
	c.threads[1].Tc = &core.TaskCoreEntry{TaskState: new(uint32(taskAlive))}
	c.threads[3].Tc = &core.TaskCoreEntry{TaskState: new(uint32(taskAlive))}
	c.addUsualMounts()
	return c
}

func (c *savedContainer) creds(tid uint32) *creds.CredsEntry { return c.threads[tid].ThreadCore.Creds }

// check writes the images, and returns what Images says of them.
func (c *savedContainer) check(t *testing.T) error {
	dir := t.TempDir()
	imagestest.Write(t, dir, "inventory.img", "INVENTORY", &inventory.InventoryEntry{NsPerId: new(true), RootIds: c.nodeIDs})
	imagestest.Write(t, dir, "pstree.img", "PSTREE", messages(c.processes)...)
	imagestest.Write(t, dir, "seccomp.img", "SECCOMP", &seccomp.SeccompEntry{SeccompFilters: c.filters})
	imagestest.Write(t, dir, fmt.Sprintf("mountpoints-%d.img", c.ids[1].GetMntNsId()), "MNTS", messages(c.mounts)...)
	for pid, ids := range c.ids {
		imagestest.Write(t, dir, fmt.Sprintf("ids-%d.img", pid), "IDS", ids)
	}
	for tid, thread := range c.threads {
		imagestest.Write(t, dir, fmt.Sprintf("core-%d.img", tid), "CORE", thread)
	}
	set, err := images.Open(dir)
	require.NoError(t, err)
	table, err := mounts.NewTable(c.spec, nil)
	require.NoError(t, err)
	return Images(set, c.spec, table)
}

func messages[M proto.Message](entries []M) (all []proto.Message) {
	for _, entry := range entries {
		all = append(all, entry)
	}
	return all
}

// requireVerdict asserts an error with the given words, or no error if there are none.
func requireVerdict(t *testing.T, err error, refusal string) {
	t.Helper()
	if refusal == "" {
		require.NoError(t, err)
	} else {
		require.ErrorContains(t, err, refusal)
	}
}

// imagesCase is accepted unless it has a refusal.
type imagesCase struct {
	edit    func(*savedContainer)
	refusal string
}

func runImagesCases(t *testing.T, cases map[string]imagesCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			c := newSavedContainer()
			tc.edit(c)
			requireVerdict(t, c.check(t), tc.refusal)
		})
	}
}

func TestImagesOfAnOrdinaryContainerAreAccepted(t *testing.T) {
	require.NoError(t, newSavedContainer().check(t))
}

func dropNamespace(spec *specs.Spec, kind specs.LinuxNamespaceType) {
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
}

func TestNamespacesInImages(t *testing.T) {
	idOf := map[specs.LinuxNamespaceType]func(*core.TaskKobjIdsEntry) *uint32{
		specs.PIDNamespace:     func(ids *core.TaskKobjIdsEntry) *uint32 { return ids.PidNsId },
		specs.NetworkNamespace: func(ids *core.TaskKobjIdsEntry) *uint32 { return ids.NetNsId },
		specs.IPCNamespace:     func(ids *core.TaskKobjIdsEntry) *uint32 { return ids.IpcNsId },
		specs.UTSNamespace:     func(ids *core.TaskKobjIdsEntry) *uint32 { return ids.UtsNsId },
		specs.MountNamespace:   func(ids *core.TaskKobjIdsEntry) *uint32 { return ids.MntNsId },
	}
	for kind, id := range idOf {
		saveInNodes := func(c *savedContainer) { *id(c.nodeIDs) = *id(c.ids[1]) }
		t.Run(string(kind), func(t *testing.T) {
			runImagesCases(t, map[string]imagesCase{
				"the node's in both": {edit: func(c *savedContainer) {
					saveInNodes(c)
					dropNamespace(c.spec, kind)
				}},
				"the node's in the images": {
					edit:    saveInNodes,
					refusal: fmt.Sprintf("saved in the node's %s namespace", kind),
				},
				"the node's in the request": {
					edit:    func(c *savedContainer) { dropNamespace(c.spec, kind) },
					refusal: fmt.Sprintf("saved in their own %s namespace", kind),
				},
				"the node's for a child": {
					edit:    func(c *savedContainer) { *id(c.ids[3]) = *id(c.nodeIDs) },
					refusal: fmt.Sprintf("process 3 has a %s namespace", kind),
				},
			})
		})
	}
	runImagesCases(t, map[string]imagesCase{"user": {
		edit:    func(c *savedContainer) { c.nodeIDs.UserNsId = new(uint32(98)) },
		refusal: "saved in their own user namespace",
	}})
}
