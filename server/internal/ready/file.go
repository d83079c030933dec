package ready

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

func lookForFile(pids []int, path string) Result {
	return Result{
		Ready:  slices.ContainsFunc(pids, func(pid int) bool { return existsIn(pid, path) }),
		Detail: "no container has the file",
	}
}

// existsIn resolves links within the process's root, and opens nothing.
func existsIn(pid int, path string) bool {
	root, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(root)
	fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	return err == nil && unix.Close(fd) == nil
}
