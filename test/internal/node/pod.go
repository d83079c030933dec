package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// PodConfig returns a pod as kubelet would ask for it, with a new UID.
func PodConfig(name string) *cri.PodSandboxConfig {
	uid := strings.ToLower(rand.Text())
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: name, Namespace: "default", Uid: uid},
		Hostname:     name,
		LogDirectory: filepath.Join("/var/log/pods", uid),
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    "/kubepods/burstable/pod" + uid,
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}},
		},
	}
	if InGuest() {
		config.Linux.CgroupParent = "kubepods-burstable-pod" + uid + ".slice"
	}
	return config
}

// ContainerConfig returns a container as kubelet would ask for it, with the default seccomp profile.
func ContainerConfig(name, image string, command ...string) *cri.ContainerConfig {
	return &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name},
		Image:    &cri.ImageSpec{Image: Image(image)},
		Command:  command,
		LogPath:  name + ".log",
		Linux: &cri.LinuxContainerConfig{
			Resources: &cri.LinuxContainerResources{},
			SecurityContext: &cri.LinuxContainerSecurityContext{
				NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
				Seccomp:          &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
				MaskedPaths:      []string{"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi", "/sys/firmware"},
				ReadonlyPaths:    []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
			},
		},
	}
}

// RunContainer creates and starts a container.
func RunContainer(ctx context.Context, client cri.RuntimeServiceClient, podID string, pod *cri.PodSandboxConfig, config *cri.ContainerConfig) (string, error) {
	created, err := client.CreateContainer(ctx, &cri.CreateContainerRequest{PodSandboxId: podID, SandboxConfig: pod, Config: config})
	if err != nil {
		return "", err
	}
	_, err = client.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
	return created.GetContainerId(), err
}

// Output runs a command in a container and returns its output, trimmed.
func (n *Node) Output(ctx context.Context, id string, command ...string) (string, error) {
	resp, err := n.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: id, Cmd: command, Timeout: int64(WaitTimeout().Seconds())})
	if err == nil && resp.GetExitCode() != 0 {
		err = fmt.Errorf("%q exited with %d: %s%s", command, resp.GetExitCode(), resp.GetStdout(), resp.GetStderr())
	}
	return strings.TrimSpace(string(resp.GetStdout())), err
}

// LogLines returns what a container has printed.
func (n *Node) LogLines(ctx context.Context, id string) (lines []string, err error) {
	resp, err := n.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(resp.GetStatus().GetLogPath())
	for line := range strings.Lines(string(data)) {
		// A line is a time, a stream, a tag and the text.
		if fields := strings.SplitN(strings.TrimRight(line, "\r\n"), " ", 4); len(fields) == 4 {
			lines = append(lines, fields[3])
		}
	}
	return lines, err
}
