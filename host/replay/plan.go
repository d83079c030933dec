// Package replay stands in for kubelet: it makes a RestorePod request from the
// configuration saved in a checkpoint. That configuration is untrusted, so what
// reaches the host is either chosen afresh or needs the operator's consent.
package replay

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/term"
)

// Choices are the settings that the operator gives on the command line.
type Choices struct {
	Name            string
	CgroupParent    string
	LogRoot         string
	VolumeRoot      string
	AllowHostMounts bool
	AllowPrivileges bool
}

// Plan is a request, and a description of it that leaves out environment values.
type Plan struct {
	Pod         string      `json:"pod"`
	Handler     string      `json:"runtimeHandler,omitempty"`
	LogDir      string      `json:"logDirectory"`
	Annotations []string    `json:"annotations,omitempty"`
	Containers  []container `json:"containers"`
	EmptyDirs   []string    `json:"emptyDirs,omitempty"`
	HostMounts  []string    `json:"hostMounts,omitempty"`
	Privileges  []string    `json:"privileges,omitempty"`
	Warnings    []string    `json:"warnings,omitempty"`

	choices Choices
	podDir  string
	request *cri.RestorePodRequest
}

type container struct {
	Name    string   `json:"name"`
	Image   string   `json:"image"`
	Command []string `json:"command,omitempty"`
	Env     []string `json:"environmentNames,omitempty"`
}

// NewPlan takes over the configurations in info, and gives the pod a new identity.
func NewPlan(dir string, info *checkpoint.Info, choices Choices) *Plan {
	pod := info.Pod
	uid := uuid.NewString()
	name := cmp.Or(choices.Name, pod.GetMetadata().GetName())
	pod.Metadata = &cri.PodSandboxMetadata{Name: name, Namespace: pod.GetMetadata().GetNamespace(), Uid: uid}
	if pod.GetHostname() != "" {
		pod.Hostname = cmp.Or(choices.Name, pod.GetHostname())
	}
	pod.LogDirectory = absolute(choices.LogRoot, url.PathEscape(pod.GetMetadata().GetNamespace()+"_"+name+"_"+uid))
	if pod.Linux == nil {
		pod.Linux = &cri.LinuxPodSandboxConfig{}
	}
	pod.Linux.CgroupParent = choices.CgroupParent
	p := &Plan{
		Pod:         pod.GetMetadata().GetNamespace() + "/" + name,
		Handler:     info.Handler,
		LogDir:      pod.GetLogDirectory(),
		Annotations: slices.Sorted(maps.Keys(pod.GetAnnotations())),
		Privileges:  podPrivileges(pod),
		choices:     choices,
		podDir:      absolute(choices.VolumeRoot, uid),
		request:     &cri.RestorePodRequest{CheckpointPath: dir, Config: pod, RuntimeHandler: info.Handler, ContainerConfigs: info.Containers},
	}
	p.relabel(pod.GetLabels())
	for _, c := range info.Containers {
		p.addContainer(c)
	}
	return p
}

func absolute(root, name string) string {
	if abs, err := filepath.Abs(root); err == nil {
		root = abs
	}
	return filepath.Join(root, name)
}

// relabel keeps tools that go by kubelet's labels from taking the clone for its source.
func (p *Plan) relabel(labels map[string]string) {
	metadata := p.request.GetConfig().GetMetadata()
	for key, value := range map[string]string{"io.kubernetes.pod.uid": metadata.GetUid(), "io.kubernetes.pod.name": metadata.GetName()} {
		if _, ok := labels[key]; ok {
			labels[key] = value
		}
	}
}

func (p *Plan) addContainer(c *cri.ContainerConfig) {
	name := c.GetMetadata().GetName()
	c.Metadata = &cri.ContainerMetadata{Name: name}
	c.LogPath = url.PathEscape(name) + ".log"
	p.relabel(c.GetLabels())
	shown := container{Name: name, Image: c.GetImage().GetImage(), Command: slices.Concat(c.GetCommand(), c.GetArgs())}
	for _, env := range c.GetEnvs() {
		shown.Env = append(shown.Env, env.GetKey())
	}
	p.Containers = append(p.Containers, shown)
	for _, privilege := range containerPrivileges(c) {
		p.Privileges = append(p.Privileges, name+": "+privilege)
	}
	for _, warning := range containerWarnings(c) {
		p.Warnings = append(p.Warnings, name+": "+warning)
	}
	c.Mounts = slices.DeleteFunc(c.Mounts, func(m *cri.Mount) bool { return m == nil })
	for _, m := range c.GetMounts() {
		p.addMount(name, m)
	}
}

func (p *Plan) addMount(container string, m *cri.Mount) {
	if volume, ok := checkpoint.EmptyDirName(m.GetHostPath()); ok {
		m.HostPath = checkpoint.EmptyDirPath(p.podDir, volume)
		if !slices.Contains(p.EmptyDirs, m.GetHostPath()) {
			p.EmptyDirs = append(p.EmptyDirs, m.GetHostPath())
		}
		return
	}
	if m.GetImage() == nil || m.GetHostPath() != "" {
		access := "writable"
		if m.GetReadonly() {
			access = "read-only"
		}
		p.HostMounts = append(p.HostMounts, fmt.Sprintf("%s: %s at %s, %s", container, m.GetHostPath(), m.GetContainerPath(), access))
	}
}

// Show describes the plan to a person.
func (p *Plan) Show(w io.Writer) {
	line := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				fmt.Fprintf(w, "  %-12s %s\n", label, term.Text(value))
			}
		}
	}
	fmt.Fprintf(w, "Pod %s\n", term.Text(p.Pod))
	line("handler", p.Handler)
	line("annotations", strings.Join(p.Annotations, ", "))
	for _, c := range p.Containers {
		line("container", c.Name)
		line("  image", c.Image)
		line("  command", strings.Join(c.Command, " "))
		line("  env", strings.Join(c.Env, ", "))
	}
	line("logs", p.LogDir)
	line("emptyDir", p.EmptyDirs...)
	line("warning", p.Warnings...)
	line("HOST MOUNT", p.HostMounts...)
	line("PRIVILEGE", p.Privileges...)
}
