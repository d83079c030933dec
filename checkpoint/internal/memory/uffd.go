package memory

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/userfaultfd.h, which x/sys does not cover.
const (
	ioctlWake     = 0x8010aa02
	ioctlCopy     = 0xc028aa03
	ioctlZeroPage = 0xc020aa04

	eventFault  = 0x12
	eventFork   = 0x13
	eventRemap  = 0x14
	eventRemove = 0x15
	eventUnmap  = 0x16
)

// event is a struct uffd_msg.
type event struct {
	kind uint8
	_    [7]byte
	args [3]uint64
}

func (e event) faultAddress() uint64 { return e.args[1] }
func (e event) child() uffd          { return uffd(uint32(e.args[0])) }
func (e event) move() move           { return move{from: e.args[0], to: e.args[1], length: e.args[2]} }

// addresses returns the range of an eventRemove or eventUnmap.
func (e event) addresses() (start, end uint64) { return e.args[0], e.args[1] }

// ioctlArgs is the argument of a request. A copy has a destination, source, length, mode
// and result. The others start with an address and a length.
type ioctlArgs [5]uint64

// uffd is a userfaultfd, through which the pages of one address space are filled in.
type uffd int

// next returns EAGAIN if nothing has happened.
func (u uffd) next() (e event, err error) {
	_, err = unix.Read(int(u), unsafe.Slice((*byte)(unsafe.Pointer(&e)), unsafe.Sizeof(e)))
	return e, err
}

func (u uffd) ioctl(request uintptr, args *ioctlArgs) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(u), request, uintptr(unsafe.Pointer(args)))
	if errno != 0 {
		return errno
	}
	return nil
}

// copy may succeed in part. data must not be in Go's heap, as only its address is passed.
func (u uffd) copy(address uint64, data []byte) (copied uint64, err error) {
	args := ioctlArgs{address, uint64(uintptr(unsafe.Pointer(&data[0]))), uint64(len(data))}
	err = u.ioctl(ioctlCopy, &args)
	result := int64(args[4]) // The bytes copied, or a negative errno.
	return uint64(max(result, 0)), err
}

func (u uffd) zero(address uint64) error {
	return u.ioctl(ioctlZeroPage, &ioctlArgs{address, pageSize})
}

func (u uffd) wake(address uint64) error { return u.ioctl(ioctlWake, &ioctlArgs{address, pageSize}) }
