package cluster

import (
	"context"
	"fmt"
)

// The nodes share a bridge with the control plane, which routes between their pods.
const (
	controlPlaneIP  = "10.90.0.1"
	registryAddress = controlPlaneIP + ":5000"
	serviceRange    = "10.96.0.0/24"
	// apiServiceIP is an address of the control plane itself, as no kube-proxy translates it.
	apiServiceIP = "10.96.0.1"
	maxNodes     = 200
)

func createNetwork(ctx context.Context) error {
	// Without an address of its own, a bridge changes it as ports come and go.
	script := fmt.Sprintf(`ip link add cluster address 02:00:00:00:00:00 type bridge
ip address add %s/24 dev cluster
ip address add %s/32 dev cluster
ip link set cluster up
echo 1 >/proc/sys/net/ipv4/ip_forward`, controlPlaneIP, apiServiceIP)
	return runScript(ctx, "create the cluster's network", script)
}

// link is a node's place in the network.
type link struct {
	// device is the control plane's end.
	device string
	// mac outlasts reboots, so that neighbours' ARP entries stay right.
	mac      string
	ip       string
	podRange string
}

func newLink(number int) link {
	return link{
		device:   fmt.Sprintf("node%d", number),
		mac:      fmt.Sprintf("02:00:00:00:00:%02x", number),
		ip:       fmt.Sprintf("10.90.0.%d", 10+number),
		podRange: fmt.Sprintf("10.244.%d.0/24", number),
	}
}

// create puts the node's end, eth0, in the network namespace of a process.
func (l link) create(ctx context.Context, pid int) error {
	script := fmt.Sprintf(`ip link add %[1]s type veth peer name eth0 address %[2]s netns %[3]d
ip link set %[1]s master cluster up
ip route replace %[4]s via %[5]s`, l.device, l.mac, pid, l.podRange, l.ip)
	return runScript(ctx, "create link "+l.device, script)
}

// remove frees the name at once; the kernel destroys a dead node's namespace only later.
func (l link) remove() error {
	return runScript(context.Background(), "remove link "+l.device, "ip link delete "+l.device)
}

// Disconnect cuts the node and its pods off from the control plane, the registry and
// the other nodes, until Connect or Reboot. Shell still works.
func (n *Node) Disconnect() error {
	return runScript(context.Background(), "disconnect "+n.Name, "ip link set "+n.link.device+" down")
}

// Connect undoes Disconnect.
func (n *Node) Connect() error {
	// An ARP entry that failed meanwhile would refuse the first connections.
	script := "ip link set " + n.link.device + " up\nip neighbour flush to " + n.link.ip
	return runScript(context.Background(), "connect "+n.Name, script)
}
