package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// findings collects what a configuration asks for beyond an ordinary pod.
type findings []string

func (f *findings) addIf(condition bool, description string) {
	if condition {
		*f = append(*f, description)
	}
}

// securityContext is what the contexts of a pod and a container have in commonPrivileges.
type securityContext interface {
	GetPrivileged() bool
	GetNamespaceOptions() *cri.NamespaceOption
	GetSelinuxOptions() *cri.SELinuxOption
	GetSeccomp() *cri.SecurityProfile
	GetApparmor() *cri.SecurityProfile
}

func commonPrivileges(sc securityContext, annotations map[string]string) (f findings) {
	f.addIf(sc.GetPrivileged(), "privileged")
	f.addIf(sc.GetNamespaceOptions().GetNetwork() == cri.NamespaceMode_NODE, "host network")
	f.addIf(sc.GetNamespaceOptions().GetPid() == cri.NamespaceMode_NODE, "host PID namespace")
	f.addIf(sc.GetNamespaceOptions().GetIpc() == cri.NamespaceMode_NODE, "host IPC namespace")
	f.addIf(sc.GetSelinuxOptions() != nil, "SELinux options "+sc.GetSelinuxOptions().String())
	f.addIf(sc.GetSeccomp().GetProfileType() == cri.SecurityProfile_Localhost, "seccomp profile "+sc.GetSeccomp().GetLocalhostRef())
	f.addIf(sc.GetApparmor().GetProfileType() != cri.SecurityProfile_RuntimeDefault,
		"AppArmor profile "+sc.GetApparmor().GetProfileType().String()+" "+sc.GetApparmor().GetLocalhostRef())
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		// CDI and NRI plugins grant devices and mounts because of annotations.
		f.addIf(strings.HasPrefix(key, "cdi.k8s.io/") || strings.Contains(key, "nri.io"), "annotation "+key+"="+annotations[key])
	}
	return f
}

func podPrivileges(pod *cri.PodSandboxConfig) []string {
	f := commonPrivileges(pod.GetLinux().GetSecurityContext(), pod.GetAnnotations())
	for _, port := range pod.GetPortMappings() {
		f.addIf(port.GetHostPort() != 0, fmt.Sprintf("host port %d", port.GetHostPort()))
	}
	sysctls := pod.GetLinux().GetSysctls()
	for _, key := range slices.Sorted(maps.Keys(sysctls)) {
		f = append(f, "sysctl "+key+"="+sysctls[key])
	}
	return f
}

func containerPrivileges(c *cri.ContainerConfig) []string {
	sc := c.GetLinux().GetSecurityContext()
	f := commonPrivileges(sc, c.GetAnnotations())
	profile := sc.GetApparmorProfile() //nolint:staticcheck // Deprecated, and containerd still obeys it.
	f.addIf(profile != "" && profile != "runtime/default", "AppArmor profile "+profile)
	f.addIf(len(c.GetLinux().GetResources().GetUnified()) > 0, fmt.Sprint("cgroup settings ", c.GetLinux().GetResources().GetUnified()))
	for _, name := range slices.Concat(sc.GetCapabilities().GetAddCapabilities(), sc.GetCapabilities().GetAddAmbientCapabilities()) {
		f = append(f, "capability "+name)
	}
	for _, device := range c.GetDevices() {
		f = append(f, "device "+device.GetHostPath())
	}
	for _, device := range c.GetCDIDevices() {
		f = append(f, "device "+device.GetName())
	}
	return f
}

// containerWarnings are shown and need no flag: crictl and other plain callers
// leave /proc open unless told otherwise, so nearly every such pod has them.
func containerWarnings(c *cri.ContainerConfig) []string {
	var f findings
	sc := c.GetLinux().GetSecurityContext()
	f.addIf(!slices.Contains(sc.GetMaskedPaths(), "/proc/kcore") || !slices.Contains(sc.GetReadonlyPaths(), "/proc/sys"), "/proc is not masked as kubelet would mask it")
	return f
}
