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

// checkIDs lets root become anyone if it may. Any other user loses its
// capabilities at its first execve, and so stays who it is.
func checkIDs(saved *creds.CredsEntry, p *specs.Process) error {
	may := func(name string) bool {
		return p.User.UID == 0 && p.Capabilities != nil && slices.Contains(p.Capabilities.Permitted, name)
	}
	for _, uid := range []uint32{saved.GetUid(), saved.GetEuid(), saved.GetSuid(), saved.GetFsuid()} {
		if uid != p.User.UID && !may("CAP_SETUID") {
			return mismatch("it was saved with uid %d, and the request allows only uid %d", uid, p.User.UID)
		}
	}
	for _, gid := range append([]uint32{saved.GetGid(), saved.GetEgid(), saved.GetSgid(), saved.GetFsgid()}, saved.GetGroups()...) {
		if gid != p.User.GID && !slices.Contains(p.User.AdditionalGids, gid) && !may("CAP_SETGID") {
			return mismatch("it was saved with group %d, which the request does not give it", gid)
		}
	}
	return nil
}

// checkCapabilities need not look at the ambient set, which the kernel keeps
// within the permitted one.
func checkCapabilities(saved *creds.CredsEntry, p *specs.Process) error {
	var allowed []string
	if p.Capabilities != nil {
		allowed = p.Capabilities.Bounding
	}
	var held uint64
	for _, words := range [][]uint32{saved.GetCapPrm(), saved.GetCapEff(), saved.GetCapInh(), saved.GetCapBnd()} {
		if len(words) != 2 {
			return mismatch("its saved capabilities are malformed")
		}
		held |= uint64(words[1])<<32 | uint64(words[0])
	}
	names, unknown := cap.FromBitmap(held)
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
