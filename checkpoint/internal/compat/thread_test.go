package compat

import (
	"fmt"
	"testing"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images/imagestest"
)

// runAsRoot makes the spec and every thread root's, and gives the spec more capabilities.
func (c *savedContainer) runAsRoot(capabilities ...string) {
	c.spec.Process.User = specs.User{}
	c.grant(capabilities...)
	for _, tid := range liveThreads {
		setUser(c.creds(tid), 0, 0)
		c.creds(tid).Groups = nil
	}
}

func (c *savedContainer) grant(capabilities ...string) {
	sets := c.spec.Process.Capabilities
	sets.Bounding = append(sets.Bounding, capabilities...)
	sets.Permitted = append(sets.Permitted, capabilities...)
}

func (c *savedContainer) requireNoNewPrivs() {
	c.spec.Process.NoNewPrivileges = true
	for _, tid := range liveThreads {
		imagestest.AddNewerField(c.creds(tid), 18, 1)
	}
}

func (c *savedContainer) requireSeccomp() {
	c.spec.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}
	c.filters = []*seccomp.SeccompFilter{{Filter: []byte{1}}}
	for _, tid := range liveThreads {
		c.threads[tid].ThreadCore.SeccompMode = core.SeccompMode_filter.Enum()
	}
}

// threadCases returns the cases in which the given thread is unlike the others.
func threadCases(tid uint32) map[string]imagesCase {
	zero := new(uint32(0))
	sysAdmin := capabilityWords(unix.CAP_SYS_ADMIN)
	return map[string]imagesCase{
		"other architecture": {edit: func(c *savedContainer) { c.threads[tid].Mtype = core.CoreEntry_S390.Enum() }, refusal: "it was saved on S390"},
		"no credentials":     {edit: func(c *savedContainer) { c.threads[tid].ThreadCore.Creds = nil }, refusal: "its image has no credentials"},

		"real uid":                 {edit: func(c *savedContainer) { c.creds(tid).Uid = zero }, refusal: "it was saved with uid 0"},
		"effective uid":            {edit: func(c *savedContainer) { c.creds(tid).Euid = zero }, refusal: "it was saved with uid 0"},
		"saved uid":                {edit: func(c *savedContainer) { c.creds(tid).Suid = zero }, refusal: "it was saved with uid 0"},
		"file system uid":          {edit: func(c *savedContainer) { c.creds(tid).Fsuid = zero }, refusal: "it was saved with uid 0"},
		"real gid":                 {edit: func(c *savedContainer) { c.creds(tid).Gid = zero }, refusal: "it was saved with group 0"},
		"effective gid":            {edit: func(c *savedContainer) { c.creds(tid).Egid = zero }, refusal: "it was saved with group 0"},
		"saved gid":                {edit: func(c *savedContainer) { c.creds(tid).Sgid = zero }, refusal: "it was saved with group 0"},
		"file system gid":          {edit: func(c *savedContainer) { c.creds(tid).Fsgid = zero }, refusal: "it was saved with group 0"},
		"another group":            {edit: func(c *savedContainer) { c.creds(tid).Groups = []uint32{2000, 6} }, refusal: "it was saved with group 6"},
		"one of its groups as gid": {edit: func(c *savedContainer) { setUser(c.creds(tid), 1000, 3000) }},
		"root became a user": {edit: func(c *savedContainer) {
			c.runAsRoot("CAP_SETUID", "CAP_SETGID")
			setUser(c.creds(tid), 33, 33)
			c.creds(tid).Groups = []uint32{4, 33}
		}},
		"root became a user without CAP_SETUID": {refusal: "it was saved with uid 33", edit: func(c *savedContainer) {
			c.runAsRoot("CAP_SETGID")
			setUser(c.creds(tid), 33, 33)
		}},
		"root changed its group without CAP_SETGID": {refusal: "it was saved with group 33", edit: func(c *savedContainer) {
			c.runAsRoot("CAP_SETUID")
			setUser(c.creds(tid), 33, 33)
		}},
		"a user became root with CAP_SETUID in the spec": {refusal: "it was saved with uid 0", edit: func(c *savedContainer) {
			c.grant("CAP_SETUID", "CAP_SETGID")
			setUser(c.creds(tid), 0, 0)
		}},

		"dropped capabilities": {edit: func(c *savedContainer) { c.creds(tid).CapBnd = capabilityWords() }},
		"capability from a file": {edit: func(c *savedContainer) {
			c.spec.Process.Capabilities.Permitted = nil
			c.creds(tid).CapPrm = capabilityWords(unix.CAP_KILL)
		}},
		"permitted capability":   {edit: func(c *savedContainer) { c.creds(tid).CapPrm = sysAdmin }, refusal: "it was saved with capability CAP_SYS_ADMIN"},
		"effective capability":   {edit: func(c *savedContainer) { c.creds(tid).CapEff = sysAdmin }, refusal: "it was saved with capability CAP_SYS_ADMIN"},
		"inheritable capability": {edit: func(c *savedContainer) { c.creds(tid).CapInh = sysAdmin }, refusal: "it was saved with capability CAP_SYS_ADMIN"},
		"bounding capability":    {edit: func(c *savedContainer) { c.creds(tid).CapBnd = sysAdmin }, refusal: "it was saved with capability CAP_SYS_ADMIN"},
		"capability in the second word": {
			edit:    func(c *savedContainer) { c.creds(tid).CapBnd = capabilityWords(unix.CAP_BPF) },
			refusal: "it was saved with capability CAP_BPF",
		},
		"unknown capability":     {edit: func(c *savedContainer) { c.creds(tid).CapBnd = capabilityWords(63) }, refusal: "it was saved with the unknown capability 63"},
		"malformed capabilities": {edit: func(c *savedContainer) { c.creds(tid).CapPrm = nil }, refusal: "its saved capabilities are malformed"},

		"no_new_privs": {edit: func(c *savedContainer) {
			c.requireNoNewPrivs()
			c.creds(tid).CapPrm = capabilityWords(unix.CAP_KILL)
		}},
		"set no_new_privs itself": {edit: func(c *savedContainer) { imagestest.AddNewerField(c.creds(tid), 18, 1) }},
		"without no_new_privs": {refusal: "it was saved without no_new_privs", edit: func(c *savedContainer) {
			c.requireNoNewPrivs()
			c.creds(tid).ProtoReflect().SetUnknown(nil)
		}},
		"no_new_privs overridden by a number that CRIU truncates to zero": {refusal: "it was saved without no_new_privs", edit: func(c *savedContainer) {
			c.requireNoNewPrivs()
			imagestest.AddNewerField(c.creds(tid), 18, 1<<32)
		}},
		"capability gained under no_new_privs": {refusal: "it was saved with capability CAP_KILL", edit: func(c *savedContainer) {
			c.requireNoNewPrivs()
			c.spec.Process.Capabilities.Permitted = nil
			c.creds(tid).CapPrm = capabilityWords(unix.CAP_KILL)
		}},

		"installed a seccomp filter itself": {edit: func(c *savedContainer) { c.threads[tid].ThreadCore.SeccompMode = core.SeccompMode_filter.Enum() }},
		"without seccomp": {refusal: "it was saved without a seccomp filter", edit: func(c *savedContainer) {
			c.requireSeccomp()
			c.threads[tid].ThreadCore.SeccompMode = nil
		}},
	}
}

func TestEveryThreadIsChecked(t *testing.T) {
	for _, tid := range liveThreads {
		cases := threadCases(tid)
		for name, tc := range cases {
			if tc.refusal != "" {
				cases[name] = imagesCase{edit: tc.edit, refusal: fmt.Sprintf("thread %d: %s", tid, tc.refusal)}
			}
		}
		t.Run(fmt.Sprint(tid), func(t *testing.T) { runImagesCases(t, cases) })
	}
}

func TestNoThreadCanHide(t *testing.T) {
	runImagesCases(t, map[string]imagesCase{
		"a process that its own list of threads leaves out": {refusal: "thread 3", edit: func(c *savedContainer) {
			c.processes[1].Threads = []uint32{4}
			c.creds(3).Uid = new(uint32(0))
		}},
		"a thread of an ended process": {refusal: "thread 4", edit: func(c *savedContainer) {
			c.threads[3].Tc.TaskState = new(uint32(taskDead))
			c.creds(4).Uid = new(uint32(0))
		}},
		"a thread without an image": {edit: func(c *savedContainer) { delete(c.threads, 4) }, refusal: "thread 4"},
	})
}

func TestSpecWithoutCapabilitiesAllowsNone(t *testing.T) {
	c := newSavedContainer()
	c.runAsRoot()
	c.spec.Process.Capabilities = nil
	require.ErrorContains(t, c.check(t), "capability CAP_CHOWN")
	for _, tid := range liveThreads {
		c.creds(tid).CapBnd = capabilityWords()
	}
	require.NoError(t, c.check(t))
}

func TestSeccompOfAWholeProcess(t *testing.T) {
	// CRIU saves a filter that all threads share only with the first, and flags it.
	share := func(c *savedContainer) {
		c.requireSeccomp()
		c.filters[0].Flags = new(uint32(unix.SECCOMP_FILTER_FLAG_TSYNC))
		c.threads[2].ThreadCore.SeccompMode = nil
		c.threads[4].ThreadCore.SeccompMode = nil
	}
	runImagesCases(t, map[string]imagesCase{
		"a filter for each thread": {edit: (*savedContainer).requireSeccomp},
		"a shared filter":          {edit: share},
		"shared in another process only": {refusal: "thread 3: it was saved without a seccomp filter", edit: func(c *savedContainer) {
			share(c)
			c.threads[3].ThreadCore.SeccompMode = nil
		}},
		"a filter that does not exist": {refusal: "thread 4: it was saved without a seccomp filter", edit: func(c *savedContainer) {
			share(c)
			c.threads[3].ThreadCore.SeccompFilter = new(uint32(1))
		}},
		"turned off by the obsolete mode": {refusal: "thread 3: its image has seccomp fields", edit: func(c *savedContainer) {
			c.requireSeccomp()
			c.threads[3].Tc.OldSeccompMode = core.SeccompMode_disabled.Enum()
		}},
		"replaced by the obsolete filter": {refusal: "thread 3: its image has seccomp fields", edit: func(c *savedContainer) {
			share(c)
			c.threads[3].Tc.OldSeccompFilter = new(uint32(1))
		}},
	})
}
