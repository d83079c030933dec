package layer

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// maxXattrBytes is the kernel's limit on a value, and on a file's list of names.
const maxXattrBytes = 64 << 10

// portableXattr leaves out security labels, which belong to the new pod, and
// overlayfs's own attributes, which steer the file system.
func portableXattr(key string) bool {
	if strings.HasPrefix(key, "user.") {
		return !strings.HasPrefix(key, "user.overlay.")
	}
	return key == "security.capability" || strings.HasPrefix(key, "system.posix_acl_")
}

// listXattrs returns the portable attributes' names. Most files have none, and cost one call.
func listXattrs(fd int) (keys []string, _ error) {
	size, err := unix.Flistxattr(fd, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list attributes: %w", err)
	}
	list := make([]byte, min(size, maxXattrBytes))
	size, err = unix.Flistxattr(fd, list)
	if err != nil {
		return nil, fmt.Errorf("list attributes: %w", err)
	}
	for key := range strings.SplitSeq(string(list[:size]), "\x00") {
		if portableXattr(key) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func readXattrs(fd int) (map[string]string, error) {
	keys, err := listXattrs(fd)
	if len(keys) == 0 {
		return nil, err
	}
	xattrs := map[string]string{}
	value := make([]byte, maxXattrBytes)
	for _, key := range keys {
		size, err := unix.Fgetxattr(fd, key, value)
		if err != nil {
			return nil, fmt.Errorf("read attribute %q: %w", key, err)
		}
		xattrs[key] = string(value[:size])
	}
	return xattrs, nil
}

// replaceXattrs also removes those that the file had before, or inherited from its directory.
func replaceXattrs(fd int, xattrs map[string]string) error {
	keys, err := listXattrs(fd)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if err := unix.Fremovexattr(fd, key); err != nil {
			return fmt.Errorf("remove attribute %q: %w", key, err)
		}
	}
	for key, value := range xattrs {
		// tmpfs has had user attributes only since Linux 6.6.
		err := unix.Fsetxattr(fd, key, []byte(value), 0)
		if err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set attribute %q: %w", key, err)
		}
	}
	return nil
}
