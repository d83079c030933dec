package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/runtime/hostnet"
)

// ifTwin makes a filter that decodes a reply only if it may name a twin handler.
func ifTwin[T any, Reply message[T]](hide func(Reply) error) filter {
	return func(f *frame) (*frame, error) {
		if !runtime.MayNameTwin(f.bytes()) {
			return f, nil
		}
		return rewrite(f, hide)
	}
}

func refuseTwin(handler string) error {
	if runtime.IsTwin(handler) {
		return fault.New(codes.InvalidArgument, "runtime handler %q is reserved for cri-shim's own use", handler)
	}
	return nil
}

func hideInPods(pods []*cri.PodSandbox) error {
	for _, pod := range pods {
		runtime.HideTwin(&pod.RuntimeHandler, pod.GetAnnotations())
	}
	return nil
}

func hideInEvent(event *cri.ContainerEventResponse) error {
	hostnet.Disguise(event.GetPodSandboxStatus())
	hideInSandboxStatus(event.GetPodSandboxStatus())
	return nil
}

func hideInSandboxStatus(status *cri.PodSandboxStatus) bool {
	return status != nil && runtime.HideTwin(&status.RuntimeHandler, status.GetAnnotations())
}

func hideInPodStatus(reply *cri.PodSandboxStatusResponse) error {
	if hostnet.Disguise(reply.GetStatus()) {
		err := editInfo(reply.GetInfo(), "info", []string{"config", "linux", "security_context", "namespace_options"}, func(options jsonObject) (err error) {
			options["network"], err = json.Marshal(cri.NamespaceMode_NODE)
			return err
		})
		if err != nil {
			return err
		}
	}
	if !hideInSandboxStatus(reply.GetStatus()) {
		return nil
	}
	return editInfo(reply.GetInfo(), "info", []string{"sandboxMetadata", "Metadata"}, func(metadata jsonObject) (err error) {
		metadata["RuntimeHandler"], err = json.Marshal(reply.GetStatus().GetRuntimeHandler())
		return err
	})
}

func hideInStatus(reply *cri.StatusResponse) error {
	reply.RuntimeHandlers = slices.DeleteFunc(reply.RuntimeHandlers, func(h *cri.RuntimeHandler) bool { return runtime.IsTwin(h.GetName()) })
	maps.DeleteFunc(reply.GetInfo(), func(key, _ string) bool { return runtime.IsTwin(key) })
	return editInfo(reply.GetInfo(), "config", []string{"containerd", "runtimes"}, func(runtimes jsonObject) error {
		maps.DeleteFunc(runtimes, func(name string, _ json.RawMessage) bool { return runtime.IsTwin(name) })
		return nil
	})
}

// jsonObject is a JSON object whose members stay as containerd wrote them.
type jsonObject map[string]json.RawMessage

// editInfo edits the object at a path within a verbose reply's JSON, if it is there.
func editInfo(info map[string]string, key string, path []string, edit func(jsonObject) error) error {
	if info[key] == "" {
		return nil
	}
	edited, err := editJSON([]byte(info[key]), path, edit)
	if err != nil {
		return fmt.Errorf("edit containerd's verbose %s: %w", key, err)
	}
	info[key] = string(edited)
	return nil
}

func editJSON(data []byte, path []string, edit func(jsonObject) error) (_ []byte, err error) {
	var o jsonObject
	if err := json.Unmarshal(data, &o); err != nil || o == nil {
		return data, err
	}
	if len(path) == 0 {
		err = edit(o)
	} else if child, ok := o[path[0]]; ok {
		o[path[0]], err = editJSON(child, path[1:], edit)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(o)
}
