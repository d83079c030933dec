package compat

import (
	"slices"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const procFlags = unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NODEV

// mount adds a whole file system, on top of the mount that was last added at parent.
func (c *savedContainer) mount(parent, point string, fs mnt.Fstype, flags uint32) *mnt.MntEntry {
	m := &mnt.MntEntry{
		MntId:       new(uint32(100 + len(c.mounts))),
		ParentMntId: new(c.at(parent).GetMntId()),
		RootDev:     new(uint32(100 + len(c.mounts))),
		Mountpoint:  &point,
		Root:        new("/"),
		Fstype:      new(uint32(fs)),
		Flags:       &flags,
	}
	c.mounts = append(c.mounts, m)
	return m
}

// bindProcSys adds what runc mounts for the read-only path /proc/sys.
func (c *savedContainer) bindProcSys(parent string, flags uint32) {
	m := c.mount(parent, "/proc/sys", mnt.Fstype_PROC, flags)
	m.Root = new("/sys")
	m.RootDev = c.at("/proc").RootDev
}

func (c *savedContainer) at(point string) *mnt.MntEntry {
	for _, m := range slices.Backward(c.mounts) {
		if m.GetMountpoint() == point {
			return m
		}
	}
	return nil
}

func (c *savedContainer) unmount(point string) {
	c.mounts = slices.DeleteFunc(c.mounts, func(m *mnt.MntEntry) bool { return m.GetMountpoint() == point })
}

func (c *savedContainer) addUsualMounts() {
	c.mount("", "/", mnt.Fstype_OVERLAYFS, 0)
	c.mount("/", "/data", mnt.Fstype_AUTO, 0).ExtKey = new("/data")
	c.mount("/", "/proc", mnt.Fstype_PROC, procFlags)
	c.mount("/", "/sys/fs/cgroup", mnt.Fstype_CGROUP2, unix.MS_RDONLY)
	c.bindProcSys("/proc", unix.MS_RDONLY)
	c.mount("/proc", "/proc/version", mnt.Fstype_TMPFS, 0).ExtKey = new("/dev/null")
}

func TestSavedMountsMustBeTheRequestedOnes(t *testing.T) {
	runImagesCases(t, map[string]imagesCase{
		"in any order": {edit: func(c *savedContainer) { slices.Reverse(c.mounts) }},
		"one more":     {edit: func(c *savedContainer) { c.mount("/", "/more", mnt.Fstype_TMPFS, 0) }, refusal: `lacks the saved mount "/more"`},
		"one fewer":    {edit: func(c *savedContainer) { c.unmount("/data") }, refusal: `lacks the requested mount "/data"`},
		"another volume's contents": {
			edit:    func(c *savedContainer) { c.at("/data").ExtKey = new("/secret") },
			refusal: `"/data" was saved with the contents of "/secret"`,
		},
		"the older spelling of a bind": {edit: func(c *savedContainer) {
			c.at("/data").ExtKey = nil
			c.at("/data").ExtMount = new(true)
			c.at("/data").Root = new("/data")
		}},
		"another volume's contents in the older spelling": {refusal: `the contents of "/secret"`, edit: func(c *savedContainer) {
			c.at("/data").ExtMount = new(true)
			c.at("/data").Root = new("/secret")
		}},
		"a file system in the place of a bind": {edit: func(c *savedContainer) { c.at("/data").ExtKey = nil }, refusal: `saved mount "/data"`},
		"a bind in the place of a file system": {edit: func(c *savedContainer) { c.at("/proc").ExtKey = new("/proc") }, refusal: `saved mount "/proc"`},
		"another type": {
			edit:    func(c *savedContainer) { c.at("/sys/fs/cgroup").Fstype = new(uint32(mnt.Fstype_SYSFS)) },
			refusal: `saved mount "/sys/fs/cgroup"`,
		},
		"a type that CRIU knows only by name": {edit: func(c *savedContainer) {
			c.spec.Mounts = append(c.spec.Mounts, specs.Mount{Destination: "/huge", Type: "hugetlbfs"})
			c.mount("/", "/huge", mnt.Fstype_AUTO, 0).Fsname = new("hugetlbfs")
		}},
		"a console": {edit: func(c *savedContainer) {
			c.spec.Process.Terminal = true
			c.mount("/", "/dev/console", mnt.Fstype_DEVPTS, 0)
		}},
		"a console without a terminal": {
			edit:    func(c *savedContainer) { c.mount("/", "/dev/console", mnt.Fstype_DEVPTS, 0) },
			refusal: `saved mount "/dev/console"`,
		},
		"a console that is something else": {refusal: `saved mount "/dev/console"`, edit: func(c *savedContainer) {
			c.spec.Process.Terminal = true
			c.mount("/", "/dev/console", mnt.Fstype_DEVTMPFS, 0)
		}},
		"a file system over the root": {edit: func(c *savedContainer) { c.mount("/", "/", mnt.Fstype_DEVTMPFS, 0) }, refusal: `saved mount "/"`},
	})
}

func TestSavedMountsMustFormOneTree(t *testing.T) {
	const refusal = "mount table is malformed"
	runImagesCases(t, map[string]imagesCase{
		"a root that is its own parent": {edit: func(c *savedContainer) { c.at("/").ParentMntId = c.at("/").MntId }},
		"no mounts":                     {edit: func(c *savedContainer) { c.mounts = nil }, refusal: refusal},
		"two roots":                     {edit: func(c *savedContainer) { c.mount("", "/", mnt.Fstype_OVERLAYFS, 0) }, refusal: refusal},
		"a root elsewhere":              {edit: func(c *savedContainer) { c.at("/").Mountpoint = new("/elsewhere") }, refusal: refusal},
		"one ID twice":                  {edit: func(c *savedContainer) { c.at("/proc/version").MntId = c.at("/data").MntId }, refusal: refusal},
		"two side by side":              {edit: func(c *savedContainer) { c.bindProcSys("/proc", 0) }, refusal: refusal},
	})
}

func TestSavedMountsMustHaveTheRequestedFlags(t *testing.T) {
	for option, flag := range map[string]uint32{
		"ro": unix.MS_RDONLY, "rro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
	} {
		saveWith := func(flags uint32) func(*savedContainer) {
			return func(c *savedContainer) {
				c.spec.Mounts[0].Options = []string{"rbind", option}
				c.at("/data").Flags = &flags
			}
		}
		runImagesCases(t, map[string]imagesCase{
			"with " + option:    {edit: saveWith(flag)},
			"without " + option: {edit: saveWith(^flag), refusal: `"/data" was saved without "` + option},
		})
	}
	runImagesCases(t, map[string]imagesCase{
		"a read-only root": {edit: func(c *savedContainer) {
			c.spec.Root.Readonly = true
			c.at("/").Flags = new(uint32(unix.MS_RDONLY))
		}},
		"a writable root": {edit: func(c *savedContainer) { c.spec.Root.Readonly = true }, refusal: "not saved read-only"},
	})
}

func TestCgroupV1Hierarchies(t *testing.T) {
	hierarchy := func(fs mnt.Fstype, flags uint32) func(*savedContainer) {
		return func(c *savedContainer) {
			c.at("/sys/fs/cgroup").Fstype = new(uint32(mnt.Fstype_TMPFS))
			c.at("/sys/fs/cgroup").Flags = nil
			c.mount("/sys/fs/cgroup", "/sys/fs/cgroup/memory", fs, flags).ExtKey = new("/sys/fs/cgroup/memory")
		}
	}
	runImagesCases(t, map[string]imagesCase{
		"read-only":    {edit: hierarchy(mnt.Fstype_CGROUP, unix.MS_RDONLY)},
		"writable":     {edit: hierarchy(mnt.Fstype_CGROUP, 0), refusal: `"/sys/fs/cgroup/memory" was saved without "ro"`},
		"not a cgroup": {edit: hierarchy(mnt.Fstype_PROC, unix.MS_RDONLY), refusal: `saved mount "/sys/fs/cgroup/memory"`},
		"outside the cgroup mount": {
			edit:    func(c *savedContainer) { c.mount("/data", "/data/memory", mnt.Fstype_CGROUP, unix.MS_RDONLY) },
			refusal: `saved mount "/data/memory"`,
		},
	})
}

func TestMaskedPaths(t *testing.T) {
	const unmasked = `"/proc/version" was saved unmasked`
	runImagesCases(t, map[string]imagesCase{
		"masked by a tmpfs": {edit: func(c *savedContainer) { c.at("/proc/version").ExtKey = nil }},
		"masked by a folder above": {edit: func(c *savedContainer) {
			c.spec.Linux.MaskedPaths = append(c.spec.Linux.MaskedPaths, "/proc/sys/kernel", "/proc/sys/kernel/hostname")
			c.mount("/proc/sys", "/proc/sys/kernel", mnt.Fstype_TMPFS, unix.MS_RDONLY)
		}},
		"in the image, and absent":  {edit: func(c *savedContainer) { c.spec.Linux.MaskedPaths = append(c.spec.Linux.MaskedPaths, "/etc") }},
		"not masked":                {edit: func(c *savedContainer) { c.unmount("/proc/version") }, refusal: unmasked},
		"not masked in /sys":        {edit: func(c *savedContainer) { c.spec.Linux.MaskedPaths = append(c.spec.Linux.MaskedPaths, "/sys/kernel") }, refusal: "unmasked"},
		"covered by a second /proc": {edit: func(c *savedContainer) { c.mount("/proc", "/proc", mnt.Fstype_PROC, procFlags) }, refusal: unmasked},
		"masked by a volume":        {edit: func(c *savedContainer) { c.at("/proc/version").ExtKey = new("/data") }, refusal: `the contents of "/data"`},
		"masked by another file system": {refusal: `saved mount "/proc/version"`, edit: func(c *savedContainer) {
			c.at("/proc/version").ExtKey = nil
			c.at("/proc/version").Fstype = new(uint32(mnt.Fstype_PROC))
		}},
		"a volume that the request masks": {
			edit:    func(c *savedContainer) { c.spec.Linux.MaskedPaths = append(c.spec.Linux.MaskedPaths, "/data") },
			refusal: `"/data" was saved unmasked`,
		},
	})
}

func TestReadOnlyPaths(t *testing.T) {
	const writable = `"/proc/sys" was saved writable`
	runImagesCases(t, map[string]imagesCase{
		"also masked": {edit: func(c *savedContainer) {
			c.spec.Linux.ReadonlyPaths = append(c.spec.Linux.ReadonlyPaths, "/proc/version")
		}},
		"not mounted": {edit: func(c *savedContainer) { c.unmount("/proc/sys") }, refusal: writable},
		"writable":    {edit: func(c *savedContainer) { c.at("/proc/sys").Flags = nil }, refusal: writable},
		"a volume": {edit: func(c *savedContainer) {
			c.spec.Linux.ReadonlyPaths = append(c.spec.Linux.ReadonlyPaths, "/data")
			c.mount("/data", "/data", mnt.Fstype_AUTO, unix.MS_RDONLY).ExtKey = new("/data")
		}},
		"a writable volume": {
			edit:    func(c *savedContainer) { c.spec.Linux.ReadonlyPaths = append(c.spec.Linux.ReadonlyPaths, "/data") },
			refusal: `"/data" was saved writable`,
		},
		"covered by a writable one, which is listed first": {refusal: writable, edit: func(c *savedContainer) {
			c.bindProcSys("/proc/sys", unix.MS_RDONLY)
			c.bindProcSys("/proc/sys", 0)
			top := c.at("/proc/sys")
			c.mounts = append([]*mnt.MntEntry{top}, c.mounts[:len(c.mounts)-1]...)
		}},
		"another device":      {edit: func(c *savedContainer) { c.at("/proc/sys").RootDev = new(uint32(8)) }, refusal: `saved mount "/proc/sys"`},
		"another source":      {edit: func(c *savedContainer) { c.at("/proc/sys").Source = new("/dev/sda") }, refusal: `saved mount "/proc/sys"`},
		"another file system": {edit: func(c *savedContainer) { c.at("/proc/sys").Fstype = new(uint32(mnt.Fstype_SYSFS)) }, refusal: `saved mount "/proc/sys"`},
		"another folder":      {edit: func(c *savedContainer) { c.at("/proc/sys").Root = new("/") }, refusal: `saved mount "/proc/sys"`},
		"not requested":       {edit: func(c *savedContainer) { c.spec.Linux.ReadonlyPaths = nil }, refusal: `saved mount "/proc/sys"`},
	})
}
