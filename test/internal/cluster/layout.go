package cluster

import "github.com/cri-shim/cri-shim/test/internal/node"

// Layout is the way that a Kubernetes distribution arranges a node's files and units.
type Layout string

const (
	// Kubeadm has containerd.service and kubelet.service, with kubeadm's drop-in.
	Kubeadm Layout = "kubeadm"
	// EKS is Amazon Linux 2023, which rewrites both services' files at each boot.
	EKS Layout = "eks"
	// K3s has only k3s.service, which rewrites both programs' files at each start.
	K3s Layout = "k3s"
	// RKE2 is like K3s, with rke2-agent.service.
	RKE2 Layout = "rke2"
)

const containerdTool = "containerd-2.4"

// layout is what differs between layouts. The templates read its exported fields.
type layout struct {
	// template names the list of the layout's own files.
	template string

	// BinDir has kubelet, containerd and its shim.
	BinDir  string
	runcDir string
	// RuncBinaryName is the runtime handler's option; if empty, the shim searches PATH.
	RuncBinaryName string

	ContainerdRoot    string
	ContainerdState   string
	ContainerdImports string
	RegistryHostsDir  string

	// Unit and UnitDir are those of a distribution that has a single service.
	Unit    string
	UnitDir string
}

var layouts = map[Layout]layout{
	Kubeadm: {
		template:         "kubeadm.tmpl",
		BinDir:           "/usr/bin",
		runcDir:          "/usr/bin",
		ContainerdRoot:   "/var/lib/containerd",
		ContainerdState:  "/run/containerd",
		RegistryHostsDir: "/etc/containerd/certs.d",
	},
	EKS: {
		template:         "eks.tmpl",
		BinDir:           "/usr/bin",
		runcDir:          "/usr/sbin",
		RuncBinaryName:   "/usr/sbin/runc",
		ContainerdRoot:   "/var/lib/containerd",
		ContainerdState:  "/run/containerd",
		RegistryHostsDir: "/etc/containerd/certs.d",
	},
	K3s:  rancherLayout("/var/lib/rancher/k3s", "data/current/bin", "k3s.service", "/etc/systemd/system"),
	RKE2: rancherLayout("/var/lib/rancher/rke2", "bin", "rke2-agent.service", "/usr/local/lib/systemd/system"),
}

func rancherLayout(dataDir, binDir, unit, unitDir string) layout {
	return layout{
		template:          "rancher.tmpl",
		BinDir:            dataDir + "/" + binDir,
		runcDir:           dataDir + "/" + binDir,
		ContainerdRoot:    dataDir + "/agent/containerd",
		ContainerdState:   "/run/k3s/containerd",
		ContainerdImports: dataDir + "/agent/etc/containerd/config-v3.toml.d/*.toml",
		RegistryHostsDir:  dataDir + "/agent/etc/containerd/certs.d",
		Unit:              unit,
		UnitDir:           unitDir,
	}
}

// program is a file of the tool cache, and the node's directory for it.
type program struct {
	source string
	dir    string
}

func (l layout) programs() []program {
	programs := []program{
		{source: node.Tool("kubernetes", "kubelet"), dir: l.BinDir},
		{source: node.RuncDir() + "/runc", dir: l.runcDir},
	}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		programs = append(programs, program{source: node.Tool(containerdTool, name), dir: l.BinDir})
	}
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap"} {
		programs = append(programs, program{source: node.Tool("cni", "usr/lib/cni", name), dir: "/opt/cni/bin"})
	}
	return programs
}
