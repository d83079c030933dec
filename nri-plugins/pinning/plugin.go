package pinning

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/stub"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

const (
	sysfs             = "/sys"
	reconnectInterval = 250 * time.Millisecond
)

// Plugin keeps the node's containers on their CPUs.
type Plugin struct {
	config   Config
	stateDir string
	runtime  cri.RuntimeServiceClient
	// everywhere is the placement of a container that has none.
	everywhere placement

	// mu is never held during a call to containerd, which may be waiting for a handler.
	mu         sync.Mutex
	ledger     *alloc.Ledger
	containers map[string]*container
	connected  bool
	// podMayHaveEnded asks the repair loop to look.
	podMayHaveEnded bool
	saveFailed      bool
}

// New returns a plugin with the pins that an earlier one left in stateDir.
// runtime is containerd itself, and serves for repairs.
func New(config Config, stateDir string, runtime cri.RuntimeServiceClient) (*Plugin, error) {
	machine, err := topology.Read(os.DirFS(sysfs))
	if err != nil {
		return nil, err
	}
	return newPlugin(config, stateDir, runtime, machine)
}

func newPlugin(config Config, stateDir string, runtime cri.RuntimeServiceClient, machine *topology.Machine) (*Plugin, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	reserved, _ := parseCPUs(config.Reserved) // Check has parsed it.
	ledger, err := alloc.NewLedger(machine, reserved.List(), config.FullCoresOnly)
	if err != nil {
		return nil, err
	}
	p := &Plugin{config: config, stateDir: stateDir, runtime: runtime, everywhere: everywhere(machine), ledger: ledger, containers: map[string]*container{}}
	p.load()
	p.save()
	return p, nil
}

// Run keeps the plugin connected until ctx ends. The pins stay.
func (p *Plugin) Run(ctx context.Context) {
	if lock, err := lockAsRunning(p.stateDir); err == nil { // Without it, only doctor is misled.
		defer lock.Close()
	}
	var repairs sync.WaitGroup
	defer repairs.Wait()
	repairs.Go(func() { p.keepRepairing(ctx) })
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := p.connect(ctx)
		wasConnected := p.markDisconnected()
		if ctx.Err() == nil && (wasConnected || attempt == 1) {
			slog.Warn("CPU pinning is not connected to containerd; retrying", "socket", p.config.Socket, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(reconnectInterval):
		}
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
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	case <-p.neverSynchronized(ctx):
	}
	return errors.New("the connection ended")
}

func (p *Plugin) neverSynchronized(ctx context.Context) <-chan struct{} {
	const synchronizeTimeout = 2 * time.Minute
	expired := make(chan struct{})
	timer := time.AfterFunc(synchronizeTimeout, func() {
		if !p.Load().Connected {
			close(expired)
		}
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
	return expired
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
}

// Load returns the current counts.
func (p *Plugin) Load() Load {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Load{Connected: p.connected, Shared: len(p.ledger.Shared()), Exclusive: p.ledger.Exclusive()}
}

// CheckCreate refuses a container whose pod has bad annotations and, in strict
// mode, one that should be pinned while containerd cannot ask the plugin.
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
	total := p.config.need(pod, "", sizeFromCRI(resources).asPodTotal())
	if err := p.ledger.Resize(id, p.config.pod(pod), total.CPUs, total.Memory, apply); err != nil {
		return fault.New(codes.ResourceExhausted, "resize pod %q: %w", pod.name, err)
	}
	p.save()
	return nil
}

func errCannotPin(name string, err error) error {
	return fmt.Errorf("cri-shim cannot pin container %q: %w; see `cri-shim cpus`", name, err)
}
