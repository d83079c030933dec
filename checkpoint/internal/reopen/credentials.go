package reopen

import (
	"errors"
	"fmt"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/creds"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// Credentials are what the kernel looks at when a process opens a file.
type Credentials struct {
	UID    int   `json:"uid"`
	GID    int   `json:"gid"`
	Groups []int `json:"groups,omitempty"`
	// Capabilities has the bits of the first 32.
	Capabilities uint32 `json:"capabilities,omitempty"`
}

func (c Credentials) key() string { return fmt.Sprint(c) }

// savedCredentials counts the permitted capabilities, which a process may turn on at any time.
func savedCredentials(saved *creds.CredsEntry) Credentials {
	c := Credentials{UID: int(saved.GetFsuid()), GID: int(saved.GetFsgid()), Groups: asInts(saved.GetGroups())}
	if words := saved.GetCapPrm(); len(words) > 0 {
		c.Capabilities = words[0]
	}
	return c
}

// startingCredentials are those of a cold container's first process. Any user but root loses its capabilities at its execve.
func startingCredentials(p *specs.Process) Credentials {
	c := Credentials{UID: int(p.User.UID), GID: int(p.User.GID), Groups: asInts(p.User.AdditionalGids)}
	for name, number := range map[string]int{"CAP_DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE, "CAP_DAC_READ_SEARCH": unix.CAP_DAC_READ_SEARCH} {
		if c.UID == 0 && p.Capabilities != nil && slices.Contains(p.Capabilities.Permitted, name) {
			c.Capabilities |= 1 << number
		}
	}
	return c
}

func asInts(ids []uint32) (ints []int) {
	for _, id := range ids {
		ints = append(ints, int(id))
	}
	return ints
}

// assume gives the calling thread the credentials. It keeps its permitted capabilities, and so can take others later.
func (c Credentials) assume() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	if groups, _ := unix.Getgroups(); !slices.Equal(groups, c.Groups) {
		if err := unix.Setgroups(c.Groups); err != nil {
			return err
		}
	}
	// These two report no failure, so they are asked again.
	_, _ = unix.Setfsgid(c.GID), unix.Setfsuid(c.UID)
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uid != c.UID || gid != c.GID {
		return unix.EPERM
	}
	// Reaching a container's root through /proc needs CAP_SYS_PTRACE, which overrides no file's permissions.
	sets[0].Effective &= c.Capabilities | 1<<unix.CAP_SYS_PTRACE
	return unix.Capset(&header, &sets[0])
}

// actor is a thread that can act with others' credentials. That leaves each decision to the kernel, ACLs included.
type actor struct{ own Credentials }

// withActor calls fn on a thread of its own.
func withActor(fn func(actor) error) error {
	return thread.Run(func() error {
		groups, err := unix.Getgroups()
		if err != nil {
			return err
		}
		return fn(actor{own: Credentials{UID: unix.Geteuid(), GID: unix.Getegid(), Groups: groups, Capabilities: ^uint32(0)}})
	})
}

// asAnyOf calls try with each of the credentials in turn, until it is not denied.
func (a actor) asAnyOf(users []Credentials, try func(Credentials) error) (err error) {
	err = unix.EACCES
	for _, user := range users {
		if err := user.assume(); err != nil {
			return fmt.Errorf("act as user %d: %w", user.UID, err)
		}
		if err = try(user); !errors.Is(err, unix.EACCES) {
			break
		}
	}
	if err := a.own.assume(); err != nil {
		return fmt.Errorf("take back cri-shim's credentials: %w", err)
	}
	return err
}

// AsAnyOf calls try on a thread that has each of the credentials in turn, until it returns anything but EACCES.
func AsAnyOf(users []Credentials, try func() error) error {
	return withActor(func(a actor) error {
		return a.asAnyOf(users, func(Credentials) error { return try() })
	})
}

// mayAccess is access(2) for a descriptor, on a thread that has assumed c. A file's owner could change its
// mode, and programs do write to files that they have made read-only, so an owner is never denied on a writable mount.
func (c Credentials) mayAccess(fd int, access uint32) error {
	err := unix.Faccessat2(fd, "", access, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	var stat unix.Stat_t
	var mount unix.Statfs_t
	if unix.Fstat(fd, &stat) == nil && int(stat.Uid) == c.UID && unix.Fstatfs(fd, &mount) == nil && mount.Flags&unix.ST_RDONLY == 0 {
		return nil
	}
	return err
}
