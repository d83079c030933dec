package pinning

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Picture is the machine and who holds each CPU.
type Picture struct {
	// Connected and StandingDown are as the plugin last saved them.
	Connected    bool          `json:"connected"`
	StandingDown string        `json:"standingDown,omitempty"`
	Nodes        []pictureNode `json:"nodes"`
	Reserved     string        `json:"reserved"`
	Shared       string        `json:"shared"`
	Holders      []holder      `json:"holders"`

	// marks has the label of each CPU that is not shared.
	marks map[int]string
}

type pictureNode struct {
	ID           int               `json:"id"`
	Socket       int               `json:"socket"`
	Memory       int64             `json:"memoryBytes"`
	PinnedMemory int64             `json:"pinnedMemoryBytes"`
	Distances    []int             `json:"distances"`
	Caches       [][]topology.Core `json:"caches"`
}

// holder is a container or, without one, the rest of a pod's pool.
type holder struct {
	Pod       string `json:"pod"`
	Container string `json:"container,omitempty"`
	CPUs      string `json:"cpus"`
	Mems      string `json:"mems"`
	// Idle says that the container has stopped and its pod keeps the CPUs.
	Idle bool `json:"idle,omitempty"`

	cpus []int
}

// Describe draws this machine with the pins saved in stateDir.
func Describe(stateDir string) (*Picture, error) {
	machine, err := topology.Read(os.DirFS(sysfs))
	if err != nil {
		return nil, err
	}
	s, err := readState(stateDir)
	s.Connected = s.Connected && isPresent(stateDir)
	if isReleased(stateDir) {
		s = state{Connected: s.Connected, StandingDown: releasedReason}
	}
	return newPicture(machine, s), err
}

func newPicture(machine *topology.Machine, s state) *Picture {
	p := &Picture{Connected: s.Connected, StandingDown: s.StandingDown, Holders: []holder{}, marks: map[int]string{}}
	pinned := map[int]int64{}
	for _, pod := range s.Pods {
		p.addPod(pod, pinned)
	}
	slices.SortFunc(p.Holders, func(a, b holder) int { return slices.Compare(a.cpus, b.cpus) })
	for i, h := range p.Holders {
		for _, cpu := range h.cpus {
			p.marks[cpu] = label(i)
		}
	}
	reserved, _ := parseCPUs(s.Reserved) // The plugin has parsed it.
	for _, cpu := range reserved {
		p.marks[cpu] = "#"
	}
	p.Reserved = cpuset.New(reserved...).String()
	p.Shared = machine.CPUs().Difference(cpuset.New(slices.Collect(maps.Keys(p.marks))...)).String()
	for _, n := range machine.Nodes {
		node := pictureNode{ID: n.ID, Socket: n.Socket, Memory: n.Memory, PinnedMemory: pinned[n.ID], Distances: n.Distances}
		for _, cache := range n.Caches {
			node.Caches = append(node.Caches, cache.Cores)
		}
		p.Nodes = append(p.Nodes, node)
	}
	return p
}

func (p *Picture) addPod(pod alloc.Pod, pinned map[int]int64) {
	add := func(name string, cpus []int, memory *alloc.Grant, idle bool) {
		if len(cpus) > 0 {
			p.Holders = append(p.Holders, holder{pod.Name, name, cpuset.New(cpus...).String(), cpuset.New(memory.Mems()...).String(), idle, cpus})
		}
	}
	for name, slot := range pod.Slots {
		if slot.Grant != nil {
			add(name, slot.Grant.CPUs, cmp.Or(pod.Pool, slot.Grant), slot.ID == "")
		}
	}
	if pod.Pool != nil {
		add("", pod.Rest(), pod.Pool, false)
	}
	for g := range pod.Grants {
		for node, bytes := range g.Memory {
			pinned[node] += bytes
		}
	}
}

// label counts A to Z, then AA.
func label(i int) string {
	if i < 26 {
		return string(rune('A' + i))
	}
	return label(i/26-1) + label(i%26)
}

// Draw shows the picture to a person. quote makes a pod's name safe to print.
func (p *Picture) Draw(w io.Writer, quote func(string) string) {
	const coresPerLine, gib = 8, float64(1 << 30)
	for _, node := range p.Nodes {
		place := "socket " + strconv.Itoa(node.Socket)
		if node.Caches == nil {
			place = "no CPUs"
		}
		fmt.Fprintf(w, "node %d (%s): %.1f of %.1f GiB pinned\n", node.ID, place, float64(node.PinnedMemory)/gib, float64(node.Memory)/gib)
		for _, cache := range node.Caches {
			for i, cores := range slices.Collect(slices.Chunk(cache, coresPerLine)) {
				fmt.Fprintf(w, "  %s %s\n", []string{"L3", "  "}[min(i, 1)], p.drawCores(cores))
			}
		}
	}
	fmt.Fprintf(w, "\n.  shared    %s\n", p.Shared)
	if p.Reserved != "" {
		fmt.Fprintf(w, "#  reserved  %s\n", p.Reserved)
	}
	for i, h := range p.Holders {
		fmt.Fprintf(w, "%-2s %s %s: CPUs %s, memory on %s%s\n", label(i), quote(h.Pod), quote(cmp.Or(h.Container, "(its other containers)")), h.CPUs, h.Mems, map[bool]string{true: ", idle"}[h.Idle])
	}
	if p.StandingDown != "" {
		fmt.Fprintln(w, "\nPinning is standing down:", p.StandingDown)
	} else if !p.Connected {
		fmt.Fprintln(w, "\nPinning is off, or not connected to containerd.")
	}
}

func (p *Picture) drawCores(cores []topology.Core) string {
	var drawn []string
	for _, core := range cores {
		var threads []string
		for _, cpu := range core {
			threads = append(threads, fmt.Sprintf("%3d%s", cpu, cmp.Or(p.marks[cpu], ".")))
		}
		drawn = append(drawn, "["+strings.Join(threads, "")+" ]")
	}
	return strings.Join(drawn, " ")
}
