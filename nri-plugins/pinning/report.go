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

	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Report is the machine and who holds each CPU.
type Report struct {
	// Connected and StandingDown are as the plugin last saved them.
	Connected    bool   `json:"connected"`
	StandingDown string `json:"standingDown,omitempty"`
	// Warning says what a running plugin finds wrong with the machine.
	Warning  string       `json:"warning,omitempty"`
	Nodes    []nodeReport `json:"nodes"`
	Reserved string       `json:"reserved"`
	Shared   string       `json:"shared"`
	Holders  []holder     `json:"holders"`

	// marks has the label of each CPU that is not shared.
	marks map[int]string
}

type nodeReport struct {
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

// Inspect reports on this machine and the pins saved in stateDir.
func Inspect(stateDir string) (*Report, error) {
	machine, err := topology.Read(os.DirFS(sysfs))
	if err != nil {
		return nil, err
	}
	s, err := readState(stateDir)
	if !statefile.IsLocked(runningLockPath(stateDir)) {
		s.Connected = false
		s.Warning = ""
	}
	if isReleased(stateDir) {
		s = state{Connected: s.Connected, StandingDown: releasedReason}
	}
	return newReport(machine, s), err
}

func newReport(machine *topology.Machine, s state) *Report {
	r := &Report{Connected: s.Connected, StandingDown: s.StandingDown, Warning: s.Warning, Holders: []holder{}, marks: map[int]string{}}
	pinned := map[int]int64{}
	for _, pod := range s.Pods {
		r.addPod(pod, pinned)
	}
	slices.SortFunc(r.Holders, func(a, b holder) int { return slices.Compare(a.cpus, b.cpus) })
	for i, h := range r.Holders {
		for _, cpu := range h.cpus {
			r.marks[cpu] = label(i)
		}
	}
	reserved, _ := parseCPUs(s.Reserved) // The plugin has parsed it.
	for _, cpu := range reserved.List() {
		r.marks[cpu] = "#"
	}
	r.Reserved = reserved.String()
	r.Shared = machine.CPUs().Difference(cpuset.New(slices.Collect(maps.Keys(r.marks))...)).String()
	for _, n := range machine.Nodes {
		node := nodeReport{ID: n.ID, Socket: n.Socket, Memory: n.Memory, PinnedMemory: pinned[n.ID], Distances: n.Distances}
		for _, cache := range n.Caches {
			node.Caches = append(node.Caches, cache.Cores)
		}
		r.Nodes = append(r.Nodes, node)
	}
	return r
}

func (r *Report) addPod(pod alloc.Pod, pinned map[int]int64) {
	add := func(name string, cpus []int, memory *alloc.Grant, idle bool) {
		if len(cpus) > 0 {
			r.Holders = append(r.Holders, holder{
				Pod:       pod.Name,
				Container: name,
				CPUs:      cpuset.New(cpus...).String(),
				Mems:      cpuset.New(memory.Mems()...).String(),
				Idle:      idle,
				cpus:      cpus,
			})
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

// Draw shows the report to a person. quote makes a pod's name safe to print.
func (r *Report) Draw(w io.Writer, quote func(string) string) {
	const (
		coresPerLine = 8
		gib          = float64(1 << 30)
	)
	for _, node := range r.Nodes {
		place := "socket " + strconv.Itoa(node.Socket)
		if node.Caches == nil {
			place = "no CPUs"
		}
		fmt.Fprintf(w, "node %d (%s): %.1f of %.1f GiB pinned\n", node.ID, place, float64(node.PinnedMemory)/gib, float64(node.Memory)/gib)
		for _, cache := range node.Caches {
			heading := "L3"
			for cores := range slices.Chunk(cache, coresPerLine) {
				fmt.Fprintf(w, "  %2s %s\n", heading, r.drawCores(cores))
				heading = ""
			}
		}
	}
	fmt.Fprintf(w, "\n.  shared    %s\n", r.Shared)
	if r.Reserved != "" {
		fmt.Fprintf(w, "#  reserved  %s\n", r.Reserved)
	}
	for i, h := range r.Holders {
		container := cmp.Or(h.Container, "(its other containers)")
		fmt.Fprintf(w, "%-2s %s %s: CPUs %s, memory on %s", label(i), quote(h.Pod), quote(container), h.CPUs, h.Mems)
		if h.Idle {
			fmt.Fprint(w, ", idle")
		}
		fmt.Fprintln(w)
	}
	if r.Warning != "" && r.Warning != r.StandingDown {
		fmt.Fprintln(w, "\nWarning:", r.Warning)
	}
	if r.StandingDown != "" {
		fmt.Fprintln(w, "\nPinning is standing down:", r.StandingDown)
	} else if !r.Connected {
		fmt.Fprintln(w, "\nPinning is off, or not connected to containerd.")
	}
}

func (r *Report) drawCores(cores []topology.Core) string {
	var drawn []string
	for _, core := range cores {
		var threads []string
		for _, cpu := range core {
			threads = append(threads, fmt.Sprintf("%3d%s", cpu, cmp.Or(r.marks[cpu], ".")))
		}
		drawn = append(drawn, "["+strings.Join(threads, "")+" ]")
	}
	return strings.Join(drawn, " ")
}
