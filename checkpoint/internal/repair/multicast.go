package repair

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
)

// maxSources is far above the kernel's default limits, which are 10 for IPv4 and 64 for IPv6.
const maxSources = 256

// Group is a socket's membership of a multicast group, which CRIU does not save.
type Group struct {
	Interface string     `json:"interface"`
	Address   netip.Addr `json:"address"`
	// Sources are the only senders that are heard if OnlySources is set, and otherwise those that are not.
	Sources     []netip.Addr `json:"sources,omitempty"`
	OnlySources bool         `json:"onlySources,omitempty"`
}

type joinedGroup struct {
	index   uint32
	name    string
	address netip.Addr
}

// storedAddress is a struct sockaddr_storage.
type storedAddress [128]byte

// groupRequest is a struct group_req.
type groupRequest struct {
	Interface uint32
	_         uint32
	Group     storedAddress
}

// groupFilter is a struct group_filter, which its sources follow.
type groupFilter struct {
	Request     groupRequest
	Mode        uint32
	SourceCount uint32
}

func store(address netip.Addr) (stored storedAddress) {
	if address.Is4() {
		binary.NativeEndian.PutUint16(stored[:], unix.AF_INET)
		copy(stored[4:], address.AsSlice())
	} else {
		binary.NativeEndian.PutUint16(stored[:], unix.AF_INET6)
		copy(stored[8:], address.AsSlice())
	}
	return stored
}

func (s storedAddress) load() netip.Addr {
	if binary.NativeEndian.Uint16(s[:]) == unix.AF_INET {
		return netip.AddrFrom4([4]byte(s[4:]))
	}
	return netip.AddrFrom16([16]byte(s[8:]))
}

func levelOf(group netip.Addr) int {
	if group.Is4() {
		return unix.SOL_IP
	}
	return unix.SOL_IPV6
}

// groupsOf asks for the socket's filter of each group in the namespace, since the kernel has no list by socket.
func (r *optionReader) groupsOf(socket *holdings.Socket, fd int) (groups []Group, err error) {
	if r.joined == nil {
		r.joined, err = listJoinedGroups(r.root)
		if err != nil {
			return nil, err
		}
	}
	headerBytes := binary.Size(groupFilter{})
	buffer := make([]byte, headerBytes+maxSources*len(storedAddress{}))
	for _, joined := range r.joined {
		if joined.address.Is6() && socket.Domain != unix.AF_INET6 {
			continue
		}
		filter := groupFilter{Request: groupRequest{Interface: joined.index, Group: store(joined.address)}, SourceCount: maxSources}
		_, _ = binary.Encode(buffer, binary.NativeEndian, filter) // The buffer has room.
		reply, err := getsockopt(fd, levelOf(joined.address), unix.MCAST_MSFILTER, buffer)
		if err != nil {
			continue // It is no member.
		}
		_, _ = binary.Decode(reply, binary.NativeEndian, &filter)
		if filter.SourceCount > maxSources {
			return nil, socket.Process.Refuse(fmt.Sprintf("filters over %d sources of the multicast group %s", maxSources, joined.address), "filter fewer")
		}
		group := Group{Interface: joined.name, Address: joined.address, OnlySources: filter.Mode == unix.MCAST_INCLUDE}
		for source := range slices.Chunk(reply[headerBytes:], len(storedAddress{})) {
			group.Sources = append(group.Sources, storedAddress(source).load())
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// listJoinedGroups cannot use package net, which reads the tables of our own namespace.
func listJoinedGroups(root holdings.Root) (joined []joinedGroup, _ error) {
	var tables string
	for _, name := range []string{"igmp", "igmp6"} {
		table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", root, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // IPv6 may be off.
			return nil, err
		}
		tables += string(table)
	}
	// For IPv4 the groups are indented below their interface. For IPv6 each line has both.
	var current joinedGroup
	for line := range strings.Lines(tables) {
		fields := strings.Fields(line)
		if strings.HasPrefix(line, "\t") {
			number, _ := strconv.ParseUint(fields[0], 16, 32)
			current.address, _ = netip.AddrFromSlice(binary.NativeEndian.AppendUint32(nil, uint32(number)))
			joined = append(joined, current)
			continue
		}
		index, _ := strconv.ParseUint(fields[0], 10, 32)
		current = joinedGroup{index: uint32(index), name: strings.TrimSuffix(fields[1], ":")}
		if raw, _ := hex.DecodeString(fields[2]); len(raw) == net.IPv6len {
			current.address = netip.AddrFrom16([16]byte(raw))
			joined = append(joined, current)
		}
	}
	return joined, nil
}

func (g Group) join(fd int) error {
	link, err := net.InterfaceByName(g.Interface)
	if err != nil {
		return err
	}
	request := groupRequest{Interface: uint32(link.Index), Group: store(g.Address)}
	encoded, _ := binary.Append(nil, binary.NativeEndian, request) // Its size is fixed.
	if err := unix.SetsockoptString(fd, levelOf(g.Address), unix.MCAST_JOIN_GROUP, string(encoded)); err != nil || len(g.Sources) == 0 {
		return err
	}
	filter := groupFilter{Request: request, Mode: unix.MCAST_EXCLUDE, SourceCount: uint32(len(g.Sources))}
	if g.OnlySources {
		filter.Mode = unix.MCAST_INCLUDE
	}
	encoded, _ = binary.Append(nil, binary.NativeEndian, filter)
	for _, source := range g.Sources {
		stored := store(source)
		encoded = append(encoded, stored[:]...)
	}
	return unix.SetsockoptString(fd, levelOf(g.Address), unix.MCAST_MSFILTER, string(encoded))
}
