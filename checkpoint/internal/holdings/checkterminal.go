package holdings

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"
)

// checkTerminals looks at the ptys whose master is in the container.
func (h *Holdings) checkTerminals() error {
	var all []Descriptor
	for _, p := range h.Processes {
		all = append(all, p.Descriptors...)
	}
	for _, master := range all {
		if master.Target != "/dev/ptmx" && master.Target != "/dev/pts/ptmx" {
			continue
		}
		info, _ := master.Info() // Its process has just ended.
		terminal := pty{master: master, index: uint32(info.Number("tty-index", 10))}
		if err := terminal.checkUnread(master); err != nil {
			return err
		}
		for _, d := range all {
			if err := cmp.Or(terminal.checkSlave(d), terminal.checkJobControl(d)); err != nil {
				return err
			}
		}
	}
	return nil
}

type pty struct {
	master Descriptor
	index  uint32
}

func (t pty) String() string { return fmt.Sprintf("/dev/pts/%d", t.index) }

func (t pty) checkSlave(d Descriptor) error {
	if d.Target != t.String() {
		return nil
	}
	return t.checkUnread(d)
}

// checkUnread is needed because CRIU reads such data and writes it back through the line discipline, which changes it, in the source too.
func (t pty) checkUnread(end Descriptor) error {
	unread, _ := end.unreadBytes()
	if unread == 0 {
		return nil
	}
	return end.Process.refuseForNow(fmt.Sprintf("has not read %d bytes from the pty %s, and CRIU would change them", unread, t), "have it read them first")
}

// checkJobControl refuses what tty_verify_ctty in CRIU's tty.c would: /dev/tty in another process than the one with the master.
func (t pty) checkJobControl(d Descriptor) error {
	if d.Target != "/dev/tty" || d.Process == t.master.Process || uint64(d.Process.stat.TTY) != unix.Mkdev(firstPtySlaveMajor, t.index) {
		return nil
	}
	return d.Process.refuseForNow(fmt.Sprintf("has /dev/tty open, as a shell with job control does, on the pty %s of %s, which CRIU cannot save", t, t.master.Process),
		"end it, or start the shell with +m")
}
