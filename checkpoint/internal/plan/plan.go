// Package plan has the files by which the daemon tells the wrapper what to restore.
package plan

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/memory"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// Records are how the daemon tells the wrapper what to restore. They are
// root-only, hold only what has been checked, and are void after a reboot.
var (
	PodFile       = statefile.Format[Pod]{Version: 1}
	ContainerFile = statefile.Format[Container]{Version: 1}
	// FallbackFile is the wrapper's answer: why it started a container cold.
	FallbackFile = statefile.Format[string]{Version: 1}
)

// Pod is what a pod's containers share. The first to start restores it.
type Pod struct {
	Boot     string       `json:"boot"`
	CRIU     runtime.CRIU `json:"criu"`
	Identity Identity     `json:"Identity"`
	Volumes  []Volume     `json:"volumes"`
	// Holds keep each connection inside the pod waiting until both its ends exist,
	// by the name of the container that is being waited for.
	Holds map[string]Hold `json:"holds"`
	// Segments are the SysV segments that some container maps, and so restores itself.
	Segments []uint32 `json:"segments"`

	// Held says that the holds were placed.
	Held bool `json:"held"`
	// IPCRestored says that the IPC objects which no container maps exist.
	IPCRestored bool `json:"ipcRestored"`
}

func (p Pod) ReleaseHolds() (err error) {
	for _, hold := range p.Holds {
		err = errors.Join(err, hold.Release())
	}
	return err
}

type Volume struct {
	Archive format.Verified  `json:"archive"`
	Dir     string           `json:"dir"`
	Root    format.Ownership `json:"root"`
	// Prefilled is set where containerd has copied the image's files in.
	Prefilled bool `json:"prefilled"`
	Unpacked  bool `json:"unpacked"`
}

type Hold struct {
	nethold.Hold
	Connections []nethold.Connection `json:"connections"`
}

// Container exists from a container's creation until it has started.
type Container struct {
	Name  string          `json:"name"`
	Layer format.Verified `json:"layer"`
	// Bulk are the images that were checked in place. The others were copied.
	Bulk []format.Verified `json:"bulk"`
	// MountPoints is what the mounts were checked against.
	MountPoints map[string]string `json:"mountPoints"`
	Links       []Link            `json:"links"`
	Segments    []uint32          `json:"segments"`
	// Stopped are the processes that were stopped when saved, by their own IDs.
	Stopped []uint32 `json:"stopped"`
	Lazy    bool     `json:"lazy"`
	// Stepwise says that the pod outlives a failure, so that its volumes must be put back. CopyLimit bounds the copy of each.
	CopyLimit int64          `json:"copyLimit"`
	Stepwise  bool           `json:"stepwise"`
	OrCold    bool           `json:"orCold"`
	Signal    syscall.Signal `json:"signal"`
	// Pid is the first process, once it has been restored.
	Pid int `json:"pid"`
}

// Link is a hard link that CRIU expects to find, and removes.
type Link struct {
	// Dir is a volume of the pod, or empty for the root file system.
	Dir string `json:"dir"`
	Old string `json:"old"`
	New string `json:"new"`
}

// Dir is the directory of one pod's records, which has one below it for each container.
type Dir struct{ Path string }

func For(stateDir, podID string) Dir {
	return Dir{filepath.Join(stateDir, restoresDir, podID)}
}

// Find returns the records that have one for a container.
func Find(stateDir, containerID string) (Dir, bool) {
	pods, _ := os.ReadDir(filepath.Join(stateDir, restoresDir))
	for _, pod := range pods {
		r := For(stateDir, pod.Name())
		if _, err := os.Stat(r.Container(containerID)); err == nil {
			return r, true
		}
	}
	return Dir{}, false
}

func (r Dir) Pod() string                   { return filepath.Join(r.Path, "pod.json") }
func (r Dir) ContainerDir(id string) string { return filepath.Join(r.Path, id) }
func (r Dir) Container(id string) string    { return filepath.Join(r.Path, id, "container.json") }
func (r Dir) Images(id string) string       { return filepath.Join(r.Path, id, "images") }
func (r Dir) Fallback(id string) string     { return filepath.Join(r.Path, id+".cold.json") }
func (r Dir) Others() string                { return filepath.Join(r.Path, "others") }
func (r Dir) Other(i int) string            { return filepath.Join(r.Others(), strconv.Itoa(i)) }
func (r Dir) Work(id string) string         { return filepath.Join(r.Path, id, "work") }

// DropStale removes those of earlier boots. Within a boot, the wrapper
// removes a pod's records when the pod stops.
func DropStale(stateDir string) {
	pods, _ := os.ReadDir(filepath.Join(stateDir, restoresDir))
	for _, pod := range pods {
		r := For(stateDir, pod.Name())
		if record, err := PodFile.Read(r.Pod()); errors.Is(err, fs.ErrNotExist) || err == nil && record.Boot != statefile.BootID() {
			_ = os.RemoveAll(r.Path) // What stays is tried again at the next start.
		}
	}
}

// Identity tells a restored process what it has become.
type Identity struct {
	Version     int               `json:"version"`
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace"`
	UID         string            `json:"uid"`
	Hostname    string            `json:"hostname"`
	IPs         []string          `json:"ips"`
	Environment map[string]string `json:"environment,omitempty"`
}

func IdentityOf(pod *runtime.Pod) Identity {
	metadata := pod.Status.GetMetadata()
	return Identity{1, metadata.GetName(), metadata.GetNamespace(), metadata.GetUid(), pod.Config.GetHostname(), append([]string{}, pod.IPs()...), nil}
}

func LoadingDir(stateDir, containerID string) memory.Dir {
	return memory.Dir(filepath.Join(stateDir, "lazy", containerID))
}

const restoresDir = "restores"
