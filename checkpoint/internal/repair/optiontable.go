package repair

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
)

// option is a socket option that can be read back, and that CRIU does not restore on every kind of socket.
type option struct {
	// name is its key in a checkpoint.
	name   string
	number int
	// bytes is the most that its value takes. The default is an int.
	bytes int
	value valueKind
	// max, if set, is the most that a program can ask for. A larger value is the kernel's own.
	max uint32
}

type valueKind int

const (
	plain valueKind = iota
	// The others name a network interface, which has another index and address in a clone.
	interfaceIndex
	bigEndianInterfaceIndex
	interfaceAddress
)

// optionGroup has the options of one level that suit the same sockets.
type optionGroup struct {
	level   int
	suits   func(*holdings.Socket) bool
	options []option
}

const maxOptionBytes = 2048

// The kernel changes some options of a TCP connection by itself. Those are kept only for other sockets.
var optionGroups = []optionGroup{
	{level: unix.SOL_SOCKET, suits: func(*holdings.Socket) bool { return true }, options: []option{
		{name: "SO_DEBUG", number: unix.SO_DEBUG},
		{name: "SO_PASSCRED", number: unix.SO_PASSCRED},
		{name: "SO_PASSSEC", number: unix.SO_PASSSEC},
		{name: "SO_TIMESTAMP", number: unix.SO_TIMESTAMP_OLD},
		{name: "SO_TIMESTAMPNS", number: unix.SO_TIMESTAMPNS_OLD},
		{name: "SO_TIMESTAMPING", number: unix.SO_TIMESTAMPING_OLD},
		{name: "SO_TIMESTAMP_NEW", number: unix.SO_TIMESTAMP_NEW},
		{name: "SO_TIMESTAMPNS_NEW", number: unix.SO_TIMESTAMPNS_NEW},
		{name: "SO_TIMESTAMPING_NEW", number: unix.SO_TIMESTAMPING_NEW},
		{name: "SO_RXQ_OVFL", number: unix.SO_RXQ_OVFL},
		{name: "SO_WIFI_STATUS", number: unix.SO_WIFI_STATUS},
		{name: "SO_PEEK_OFF", number: unix.SO_PEEK_OFF},
		{name: "SO_NOFCS", number: unix.SO_NOFCS},
		{name: "SO_LOCK_FILTER", number: unix.SO_LOCK_FILTER},
		{name: "SO_SELECT_ERR_QUEUE", number: unix.SO_SELECT_ERR_QUEUE},
		{name: "SO_BUSY_POLL", number: unix.SO_BUSY_POLL},
		{name: "SO_MAX_PACING_RATE", number: unix.SO_MAX_PACING_RATE, bytes: 8},
		{name: "SO_ZEROCOPY", number: unix.SO_ZEROCOPY},
		{name: "SO_TXTIME", number: unix.SO_TXTIME, bytes: 8},
		{name: "SO_PREFER_BUSY_POLL", number: unix.SO_PREFER_BUSY_POLL},
		{name: "SO_RESERVE_MEM", number: unix.SO_RESERVE_MEM},
		{name: "SO_TXREHASH", number: unix.SO_TXREHASH},
		{name: "SO_RCVMARK", number: unix.SO_RCVMARK},
		{name: "SO_PASSPIDFD", number: unix.SO_PASSPIDFD},
		{name: "SO_RCVPRIORITY", number: unix.SO_RCVPRIORITY},
		{name: "SO_PASSRIGHTS", number: unix.SO_PASSRIGHTS},
	}},
	{level: unix.SOL_SOCKET, suits: func(s *holdings.Socket) bool { return s.IsConnection || !s.IsInternet() }, options: []option{
		{name: "SO_REUSEADDR", number: unix.SO_REUSEADDR},
	}},
	{level: unix.SOL_SOCKET, suits: func(s *holdings.Socket) bool { return !s.IsConnection }, options: []option{
		{name: "SO_INCOMING_CPU", number: unix.SO_INCOMING_CPU},
	}},
	{level: unix.SOL_IP, suits: func(s *holdings.Socket) bool { return s.IsInternet() }, options: []option{
		{name: "IP_TOS", number: unix.IP_TOS},
		{name: "IP_TTL", number: unix.IP_TTL},
		{name: "IP_OPTIONS", number: unix.IP_OPTIONS, bytes: 40},
		{name: "IP_RECVOPTS", number: unix.IP_RECVOPTS},
		{name: "IP_RETOPTS", number: unix.IP_RETOPTS},
		{name: "IP_PKTINFO", number: unix.IP_PKTINFO},
		{name: "IP_MTU_DISCOVER", number: unix.IP_MTU_DISCOVER},
		{name: "IP_RECVERR", number: unix.IP_RECVERR},
		{name: "IP_RECVTTL", number: unix.IP_RECVTTL},
		{name: "IP_RECVTOS", number: unix.IP_RECVTOS},
		{name: "IP_FREEBIND", number: unix.IP_FREEBIND},
		{name: "IP_PASSSEC", number: unix.IP_PASSSEC},
		{name: "IP_TRANSPARENT", number: unix.IP_TRANSPARENT},
		{name: "IP_RECVORIGDSTADDR", number: unix.IP_RECVORIGDSTADDR},
		{name: "IP_MINTTL", number: unix.IP_MINTTL},
		{name: "IP_CHECKSUM", number: unix.IP_CHECKSUM},
		{name: "IP_BIND_ADDRESS_NO_PORT", number: unix.IP_BIND_ADDRESS_NO_PORT},
		{name: "IP_RECVFRAGSIZE", number: unix.IP_RECVFRAGSIZE},
		{name: "IP_RECVERR_RFC4884", number: unix.IP_RECVERR_RFC4884},
		{name: "IP_MULTICAST_LOOP", number: unix.IP_MULTICAST_LOOP},
		{name: "IP_MULTICAST_ALL", number: unix.IP_MULTICAST_ALL},
		{name: "IP_UNICAST_IF", number: unix.IP_UNICAST_IF, value: bigEndianInterfaceIndex},
		{name: "IP_LOCAL_PORT_RANGE", number: unix.IP_LOCAL_PORT_RANGE},
	}},
	{level: unix.SOL_IP, suits: canMulticast, options: []option{
		{name: "IP_MULTICAST_IF", number: unix.IP_MULTICAST_IF, value: interfaceAddress},
		{name: "IP_MULTICAST_TTL", number: unix.IP_MULTICAST_TTL},
	}},
	{level: unix.SOL_IPV6, suits: func(s *holdings.Socket) bool { return s.Domain == unix.AF_INET6 }, options: []option{
		{name: "IPV6_2292PKTINFO", number: unix.IPV6_2292PKTINFO},
		{name: "IPV6_2292HOPOPTS", number: unix.IPV6_2292HOPOPTS},
		{name: "IPV6_2292DSTOPTS", number: unix.IPV6_2292DSTOPTS},
		{name: "IPV6_2292RTHDR", number: unix.IPV6_2292RTHDR},
		{name: "IPV6_2292HOPLIMIT", number: unix.IPV6_2292HOPLIMIT},
		{name: "IPV6_FLOWINFO", number: 11},
		{name: "IPV6_UNICAST_HOPS", number: unix.IPV6_UNICAST_HOPS},
		{name: "IPV6_MULTICAST_LOOP", number: unix.IPV6_MULTICAST_LOOP},
		{name: "IPV6_MTU_DISCOVER", number: unix.IPV6_MTU_DISCOVER},
		{name: "IPV6_RECVERR", number: unix.IPV6_RECVERR},
		{name: "IPV6_MULTICAST_ALL", number: unix.IPV6_MULTICAST_ALL},
		{name: "IPV6_ROUTER_ALERT_ISOLATE", number: unix.IPV6_ROUTER_ALERT_ISOLATE},
		{name: "IPV6_RECVERR_RFC4884", number: unix.IPV6_RECVERR_RFC4884},
		{name: "IPV6_FLOWINFO_SEND", number: 33},
		{name: "IPV6_RECVHOPLIMIT", number: unix.IPV6_RECVHOPLIMIT},
		{name: "IPV6_RECVHOPOPTS", number: unix.IPV6_RECVHOPOPTS},
		{name: "IPV6_HOPOPTS", number: unix.IPV6_HOPOPTS, bytes: maxOptionBytes},
		{name: "IPV6_RTHDRDSTOPTS", number: unix.IPV6_RTHDRDSTOPTS, bytes: maxOptionBytes},
		{name: "IPV6_RECVRTHDR", number: unix.IPV6_RECVRTHDR},
		{name: "IPV6_RTHDR", number: unix.IPV6_RTHDR, bytes: maxOptionBytes},
		{name: "IPV6_RECVDSTOPTS", number: unix.IPV6_RECVDSTOPTS},
		{name: "IPV6_DSTOPTS", number: unix.IPV6_DSTOPTS, bytes: maxOptionBytes},
		{name: "IPV6_RECVPATHMTU", number: unix.IPV6_RECVPATHMTU},
		{name: "IPV6_DONTFRAG", number: unix.IPV6_DONTFRAG},
		{name: "IPV6_RECVTCLASS", number: unix.IPV6_RECVTCLASS},
		{name: "IPV6_TCLASS", number: unix.IPV6_TCLASS},
		{name: "IPV6_AUTOFLOWLABEL", number: unix.IPV6_AUTOFLOWLABEL},
		{name: "IPV6_ADDR_PREFERENCES", number: unix.IPV6_ADDR_PREFERENCES},
		{name: "IPV6_MINHOPCOUNT", number: unix.IPV6_MINHOPCOUNT},
		{name: "IPV6_RECVORIGDSTADDR", number: unix.IPV6_RECVORIGDSTADDR},
		{name: "IPV6_UNICAST_IF", number: unix.IPV6_UNICAST_IF, value: bigEndianInterfaceIndex},
		{name: "IPV6_RECVFRAGSIZE", number: unix.IPV6_RECVFRAGSIZE},
	}},
	{level: unix.SOL_IPV6, suits: func(s *holdings.Socket) bool { return s.Domain == unix.AF_INET6 && canMulticast(s) }, options: []option{
		{name: "IPV6_MULTICAST_IF", number: unix.IPV6_MULTICAST_IF, value: interfaceIndex},
		{name: "IPV6_MULTICAST_HOPS", number: unix.IPV6_MULTICAST_HOPS},
	}},
	{level: unix.SOL_TCP, suits: func(s *holdings.Socket) bool { return s.IsTCP() }, options: []option{
		{name: "TCP_NODELAY", number: unix.TCP_NODELAY},
		{name: "TCP_CORK", number: unix.TCP_CORK},
		{name: "TCP_KEEPIDLE", number: unix.TCP_KEEPIDLE},
		{name: "TCP_KEEPINTVL", number: unix.TCP_KEEPINTVL},
		{name: "TCP_KEEPCNT", number: unix.TCP_KEEPCNT},
		{name: "TCP_SYNCNT", number: unix.TCP_SYNCNT},
		{name: "TCP_LINGER2", number: unix.TCP_LINGER2},
		{name: "TCP_CONGESTION", number: unix.TCP_CONGESTION, bytes: 16},
		{name: "TCP_THIN_LINEAR_TIMEOUTS", number: unix.TCP_THIN_LINEAR_TIMEOUTS},
		{name: "TCP_USER_TIMEOUT", number: unix.TCP_USER_TIMEOUT},
		{name: "TCP_NOTSENT_LOWAT", number: unix.TCP_NOTSENT_LOWAT},
		{name: "TCP_SAVE_SYN", number: unix.TCP_SAVE_SYN},
		{name: "TCP_INQ", number: unix.TCP_INQ},
		{name: "TCP_TX_DELAY", number: unix.TCP_TX_DELAY},
		{name: "TCP_RTO_MAX_MS", number: 44},
		{name: "TCP_RTO_MIN_US", number: 45},
		{name: "TCP_DELACK_MAX_US", number: 46},
	}},
	{level: unix.SOL_TCP, suits: isUnconnectedTCP, options: []option{
		{name: "TCP_MAXSEG", number: unix.TCP_MAXSEG, max: math.MaxInt16},
		{name: "TCP_DEFER_ACCEPT", number: unix.TCP_DEFER_ACCEPT},
		{name: "TCP_WINDOW_CLAMP", number: unix.TCP_WINDOW_CLAMP},
		{name: "TCP_FASTOPEN", number: unix.TCP_FASTOPEN},
		{name: "TCP_FASTOPEN_CONNECT", number: unix.TCP_FASTOPEN_CONNECT},
		{name: "TCP_FASTOPEN_NO_COOKIE", number: unix.TCP_FASTOPEN_NO_COOKIE},
	}},
	{level: unix.SOL_UDP, suits: func(s *holdings.Socket) bool { return s.IsInternet() && s.Protocol == unix.IPPROTO_UDP }, options: []option{
		{name: "UDP_ENCAP", number: unix.UDP_ENCAP},
		{name: "UDP_NO_CHECK6_TX", number: unix.UDP_NO_CHECK6_TX},
		{name: "UDP_NO_CHECK6_RX", number: unix.UDP_NO_CHECK6_RX},
		{name: "UDP_SEGMENT", number: unix.UDP_SEGMENT},
		{name: "UDP_GRO", number: unix.UDP_GRO},
	}},
	{level: unix.SOL_NETLINK, suits: func(s *holdings.Socket) bool { return s.Domain == unix.AF_NETLINK }, options: []option{
		{name: "NETLINK_PKTINFO", number: unix.NETLINK_PKTINFO},
		{name: "NETLINK_BROADCAST_ERROR", number: unix.NETLINK_BROADCAST_ERROR},
		{name: "NETLINK_NO_ENOBUFS", number: unix.NETLINK_NO_ENOBUFS},
		{name: "NETLINK_LISTEN_ALL_NSID", number: unix.NETLINK_LISTEN_ALL_NSID},
		{name: "NETLINK_CAP_ACK", number: unix.NETLINK_CAP_ACK},
		{name: "NETLINK_EXT_ACK", number: unix.NETLINK_EXT_ACK},
		{name: "NETLINK_GET_STRICT_CHK", number: unix.NETLINK_GET_STRICT_CHK},
	}},
}

func isUnconnectedTCP(s *holdings.Socket) bool { return s.IsTCP() && !s.IsConnection }

func canMulticast(s *holdings.Socket) bool { return s.IsInternet() && !s.IsTCP() }
