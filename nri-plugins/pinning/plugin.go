package pinning

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/stub"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/cfs"
)

const (
	sysfs              = "/sys"
	reconnectInterval  = 250 * time.Millisecond
	synchronizeTimeout = 2 * time.Minute
)

// Plugin keeps the node's containers on their CPUs.
type Plugin struct {
	config   Config
	stateDir string
	runtime  cri.RuntimeServiceClient
	reserved cpuset.CPUSet
	sys      fs.FS

	// mu is never held during a call to containerd, which may be waiting for a handler.
	mu      sync.Mutex
	machine machineStatus
	// everywhere is the placement of a container that has none.
	everywhere placement
	// ledger is nil until the machine has been read. Until then the plugin does not connect,
	// and loadedPods has the pins from the state file.
	ledger     *alloc.Ledger
	loadedPods map[string]alloc.Pod
	// liftedPodQuotas has the quota that kubelet gave to each pod cgroup that now has none.
	liftedPodQuotas map[cfs.Cgroup]int64
	containers      map[string]*container
	connected       bool
	// hugePageRequests has the newest first.
	hugePageRequests []hugePageRequest
	// podMayHaveEnded asks the repair loop to look.
	podMayHaveEnded bool
	saveFailed      bool
}

// New returns a plugin with the pins that an earlier one left in stateDir.
// runtime is containerd itself, and serves for repairs.
// Only a bad config is an error: the plugin reports what is wrong with the machine, and waits for that to change.
func New(config Config, stateDir string, runtime cri.RuntimeServiceClient) (*Plugin, error) {
	return newPlugin(config, stateDir, runtime, os.DirFS(sysfs))
}

func newPlugin(config Config, stateDir string, runtime cri.RuntimeServiceClient, sys fs.FS) (*Plugin, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	reserved, _ := parseCPUs(config.Reserved) // Check has parsed it.
	p := &Plugin{
		config:          config,
		stateDir:        stateDir,
		runtime:         runtime,
		reserved:        reserved,
		sys:             sys,
		machine:         machineStatus{unusable: true},
		liftedPodQuotas: map[cfs.Cgroup]int64{},
		containers:      map[string]*container{},
	}
	p.load()
	p.refreshMachine()
	return p, nil
}

// Run keeps the plugin connected until ctx ends. The pins stay.
func (p *Plugin) Run(ctx context.Context) {
	if lock, err := lockAsRunning(p.stateDir); err == nil { // Without it, only doctor is misled.
		defer lock.Close()
	}
	p.awaitLedger(ctx)
	if ctx.Err() != nil {
		return
	}
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { p.keepRepairing(ctx) })
	loops.Go(func() { p.watchMachine(ctx) })
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := p.connect(ctx)
		wasConnected := p.markDisconnected()
		if ctx.Err() == nil && (wasConnected || attempt == 1) {
			slog.Warn("CPU pinning is not connected to containerd; retrying", "socket", p.config.Socket, "error", err)
		}
		background.Sleep(ctx, reconnectInterval)
	}
}

func (p *Plugin) markDisconnected() (wasConnected bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.connected {
		return false
	}
	p.connected = false
	p.save()
	return true
}

// connect serves one connection. A stub cannot be used twice.
func (p *Plugin) connect(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", p.config.Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := stub.New(handlers{p}, stub.WithPluginName("cri-shim"), stub.WithPluginIdx("50"),
		stub.WithConnection(conn), stub.WithOnClose(cancel), stub.WithLogger(discardLogger{}))
	if err != nil {
		return err
	}
	// The stub waits for ever if containerd dies before it has sent the configuration.
	timer := time.AfterFunc(synchronizeTimeout, func() {
		if !p.Load().Connected {
			cancel()
		}
	})
	defer timer.Stop()
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return errors.New("the connection ended")
	}
}

// discardLogger drops the stub's own log. Run logs what matters.
type discardLogger struct{}

func (discardLogger) Debugf(context.Context, string, ...any) {}
func (discardLogger) Infof(context.Context, string, ...any)  {}
func (discardLogger) Warnf(context.Context, string, ...any)  {}
func (discardLogger) Errorf(context.Context, string, ...any) {}

// Load is a count of CPUs by pool.
type Load struct {
	Connected         bool
	Shared, Exclusive int
	// Degraded says that sysfs cannot be read, or that the online CPUs do not suit the reserved ones.
	Degraded bool
}

// Load returns the current counts.
func (p *Plugin) Load() Load {
	p.mu.Lock()
	defer p.mu.Unlock()
	load := Load{Connected: p.connected, Degraded: p.machine.warning != ""}
	if p.ledger != nil {
		load.Shared = len(p.ledger.Shared())
		load.Exclusive = p.ledger.Exclusive()
	}
	return load
}

// CheckCreate refuses a container whose pod has bad annotations and, in strict
// mode, one that should be pinned while containerd cannot ask the plugin.
// It also notes the container's huge pages.
func (p *Plugin) CheckCreate(config *cri.PodSandboxConfig, ctr *cri.ContainerConfig) error {
	pod := podFromCRI(config)
	name := ctr.GetMetadata().GetName()
	if err := p.config.checkAnnotations(pod.annotations); err != nil {
		return fault.New(codes.InvalidArgument, "container %q: %w", name, err)
	}
	need := p.config.need(pod, name, sizeFromCRI(ctr.GetLinux().GetResources()))
	wholePod := p.config.pod(pod)
	inPodsPool := !need.Outside && wholePod.Scoped && wholePod.Total.CPUs > 0
	if p.config.Strict && (need.CPUs > 0 || inPodsPool) && !p.Load().Connected {
		return fault.New(codes.Unavailable, "container %q should get CPUs of its own, and the pinning plugin is not connected to containerd; see `cri-shim doctor`", name)
	}
	p.noteHugePages(config, ctr)
	return nil
}

// ResizePod gives a pod a new total, or refuses to. Unless apply is set, it only tries.
func (p *Plugin) ResizePod(id string, config *cri.PodSandboxConfig, resources *cri.LinuxContainerResources, apply bool) error {
	if resources == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inactiveReason() != "" {
		return nil
	}
	pod := podFromCRI(config)
	requested := sizeFromCRI(resources)
	total := p.config.need(pod, "", requested.asPodTotal())
	_, lifted := p.liftedPodQuotas[cfs.PodCgroup(pod.cgroupParent)]
	if lifted && requested.quota <= 0 {
		// kubelet has read the lifted quota back from the cgroup, which it does when only memory changes.
		total.CPUs = p.ledger.Pods()[id].Total.CPUs
	}
	if err := p.ledger.Resize(id, p.config.pod(pod), total.CPUs, total.Memory, apply); err != nil {
		return fault.New(codes.ResourceExhausted, "resize pod %q: %w", pod.name, err)
	}
	if apply && requested.quota > 0 {
		p.notePodResize(id, requested)
	}
	p.save()
	return nil
}

func errCannotPin(name string, err error) error {
	return fmt.Errorf("cri-shim cannot pin container %q: %w; see `cri-shim cpus`", name, err)
}
