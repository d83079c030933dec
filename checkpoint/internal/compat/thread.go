package compat

import (
	goruntime "runtime"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/creds"
	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

var architectures = map[string]core.CoreEntryMarch{"amd64": core.CoreEntry_X86_64, "arm64": core.CoreEntry_AARCH64}

// checkThread refuses a saved thread that has a privilege which a process started from
// the spec could not have got. Having dropped one is fine.
func checkThread(thread images.Thread, spec *specs.Spec) error {
	if want, ok := architectures[goruntime.GOARCH]; ok && thread.Core.GetMtype() != want {
		return mismatch("it was saved on %s, and this node is %s", thread.Core.GetMtype(), want)
	}
	saved := thread.Core.GetThreadCore().GetCreds()
	if err := checkIDs(saved, spec.Process); err != nil {
		return err
	}
	if err := checkCapabilities(saved, spec.Process); err != nil {
		return err
	}
	const noNewPrivsField = 18
	if spec.Process.NoNewPrivileges && uint32(images.NewerField(saved, noNewPrivsField)) == 0 {
		return mismatch("it was saved without no_new_privs, which the request sets")
	}
	if spec.Linux.Seccomp != nil && !thread.Filtered {
		return mismatch("it was saved without a seccomp filter, and the request has one")
	}
	return nil
}

// checkIDs allows other IDs only if the container starts as root with the capability to
// change them. Any other user loses its capabilities at its first execve.
func checkIDs(saved *creds.CredsEntry, p *specs.Process) error {
	isRootWith := func(capability string) bool {
		return p.User.UID == 0 && slices.Contains(capabilitiesOf(p).Permitted, capability)
	}
	for _, uid := range []uint32{saved.GetUid(), saved.GetEuid(), saved.GetSuid(), saved.GetFsuid()} {
		if uid != p.User.UID && !isRootWith("CAP_SETUID") {
			return mismatch("it was saved with uid %d, and the request allows only uid %d", uid, p.User.UID)
		}
	}
	gids := []uint32{saved.GetGid(), saved.GetEgid(), saved.GetSgid(), saved.GetFsgid()}
	for _, gid := range slices.Concat(gids, saved.GetGroups()) {
		if gid != p.User.GID && !slices.Contains(p.User.AdditionalGids, gid) && !isRootWith("CAP_SETGID") {
			return mismatch("it was saved with group %d, which the request does not give it", gid)
		}
	}
	return nil
}

// checkCapabilities need not look at the ambient set, which the kernel keeps
// within the permitted one.
func checkCapabilities(saved *creds.CredsEntry, p *specs.Process) error {
	allowed := capabilitiesOf(p)
	for _, set := range [][]uint32{saved.GetCapPrm(), saved.GetCapEff(), saved.GetCapInh(), saved.GetCapBnd()} {
		if err := checkCapabilitySet(set, allowed.Bounding); err != nil {
			return err
		}
	}
	if p.NoNewPrivileges {
		// Then not even a file's capabilities can add to the permitted set.
		return checkCapabilitySet(saved.GetCapPrm(), allowed.Permitted)
	}
	return nil
}

func checkCapabilitySet(words []uint32, allowed []string) error {
	if len(words) != 2 {
		return mismatch("its saved capabilities are malformed")
	}
	names, unknown := cap.FromBitmap(uint64(words[1])<<32 | uint64(words[0]))
	if len(unknown) > 0 {
		return mismatch("it was saved with the unknown capability %d", unknown[0])
	}
	for _, name := range names {
		if !slices.Contains(allowed, name) {
			return mismatch("it was saved with capability %s, which the request does not give it", name)
		}
	}
	return nil
}
