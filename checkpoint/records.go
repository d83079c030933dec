package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// Records are how the daemon tells the wrapper what to restore. They are
// root-only, hold only what has been checked, and are void after a reboot.
var (
	podRecordFile       = statefile.Format[podRecord]{Version: 1}
	containerRecordFile = statefile.Format[containerRecord]{Version: 1}
	// fallbackFile is the wrapper's answer: why it started a container cold.
	fallbackFile = statefile.Format[string]{Version: 1}
)

// podRecord is what a pod's containers share. The first to start restores it.
type podRecord struct {
	Boot     string         `json:"boot"`
	CRIU     runtime.CRIU   `json:"criu"`
	Identity identity       `json:"identity"`
	Volumes  []volumeRecord `json:"volumes"`
	// Holds keep each connection inside the pod waiting until both its ends exist,
	// by the name of the container that is being waited for.
	Holds map[string]holdRecord `json:"holds"`
	// Segments are the SysV segments that some container maps, and so restores itself.
	Segments []uint32 `json:"segments"`

	// Held says that the holds were placed.
	Held bool `json:"held"`
	// IPCRestored says that the IPC objects which no container maps exist.
	IPCRestored bool `json:"ipcRestored"`
}

func (p podRecord) releaseHolds() (err error) {
	for _, hold := range p.Holds {
		err = errors.Join(err, hold.Release())
	}
	return err
}

type volumeRecord struct {
	Archive format.Verified  `json:"archive"`
	Dir     string           `json:"dir"`
	Root    format.Ownership `json:"root"`
	// Prefilled is set where containerd has copied the image's files in.
	Prefilled bool `json:"prefilled"`
	Unpacked  bool `json:"unpacked"`
}

type holdRecord struct {
	nethold.Hold
	Connections []nethold.Connection `json:"connections"`
}

// containerRecord exists from a container's creation until it has started.
type containerRecord struct {
	Name  string          `json:"name"`
	Layer format.Verified `json:"layer"`
	// Bulk are the images that were checked in place. The others were copied.
	Bulk []format.Verified `json:"bulk"`
	// MountPoints is what the mounts were checked against.
	MountPoints map[string]string `json:"mountPoints"`
	Links       []linkRecord      `json:"links"`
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

// linkRecord is a hard link that CRIU expects to find, and removes.
type linkRecord struct {
	// Dir is a volume of the pod, or empty for the root file system.
	Dir string `json:"dir"`
	Old string `json:"old"`
	New string `json:"new"`
}

// records is the directory of one pod's records, which has one below it for each container.
type records struct{ dir string }

func podRecords(stateDir, podID string) records {
	return records{filepath.Join(stateDir, restoresDir, podID)}
}

// findRecords returns the records that have one for a container.
func findRecords(stateDir, containerID string) (records, bool) {
	pods, _ := os.ReadDir(filepath.Join(stateDir, restoresDir))
	for _, pod := range pods {
		r := podRecords(stateDir, pod.Name())
		if _, err := os.Stat(r.container(containerID)); err == nil {
			return r, true
		}
	}
	return records{}, false
}

func (r records) pod() string                   { return filepath.Join(r.dir, "pod.json") }
func (r records) containerDir(id string) string { return filepath.Join(r.dir, id) }
func (r records) container(id string) string    { return filepath.Join(r.dir, id, "container.json") }
func (r records) images(id string) string       { return filepath.Join(r.dir, id, "images") }
func (r records) fallback(id string) string     { return filepath.Join(r.dir, id+".cold.json") }
func (r records) others() string                { return filepath.Join(r.dir, "others") }
func (r records) other(i int) string            { return filepath.Join(r.others(), strconv.Itoa(i)) }
func (r records) work(id string) string         { return filepath.Join(r.dir, id, "work") }

// dropStaleRecords removes those of earlier boots. Within a boot, the wrapper
// removes a pod's records when the pod stops.
func dropStaleRecords(stateDir string) {
	pods, _ := os.ReadDir(filepath.Join(stateDir, restoresDir))
	for _, pod := range pods {
		r := podRecords(stateDir, pod.Name())
		if record, err := podRecordFile.Read(r.pod()); errors.Is(err, fs.ErrNotExist) || err == nil && record.Boot != statefile.BootID() {
			_ = os.RemoveAll(r.dir) // What stays is tried again at the next start.
		}
	}
}
