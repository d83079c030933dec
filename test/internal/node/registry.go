package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// DefaultRegistry serves the node's images.
const DefaultRegistry = "127.0.0.1:5000"

// Image returns the reference of an image in the default registry.
func Image(name string) string { return DefaultRegistry + "/" + name + ":latest" }

// Registry is an image registry in memory.
type Registry struct {
	// Address is its host and port.
	Address string
	server  *http.Server
	store   http.Handler
}

// StartRegistry serves on a loopback address. wrap, if given, sees every request
// but those of Push.
func StartRegistry(address string, wrap func(http.Handler) http.Handler) (*Registry, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	r := &Registry{Address: listener.Addr().String(), store: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	r.server = &http.Server{Handler: r.store}
	if wrap != nil {
		r.server.Handler = wrap(r.store)
	}
	go func() { _ = r.server.Serve(listener) }()
	return r, writeFile(ConfigDir+"/hosts/"+r.Address+"/hosts.toml", fmt.Sprintf("server = %q\n", "http://"+r.Address))
}

// StandInForAll has containerd ask this registry in place of any that has no configuration of its own.
func (r *Registry) StandInForAll() error {
	return writeFile(ConfigDir+"/hosts/_default/hosts.toml", fmt.Sprintf("server = %q\n", "http://"+r.Address))
}

// Close stops the registry.
func (r *Registry) Close() { _ = r.server.Close() }

// RoundTrip hands a request straight to the store.
func (r *Registry) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body == nil {
		req.Body = http.NoBody
	}
	recorder := httptest.NewRecorder()
	r.store.ServeHTTP(recorder, req)
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

// Push stores an image under a name such as "repository:tag".
func (r *Registry) Push(reference string, image v1.Image) error {
	ref, err := name.ParseReference(r.Address+"/"+reference, name.Insecure)
	if err != nil {
		return err
	}
	return remote.Write(ref, image, remote.WithTransport(r))
}

// PushIndex stores an index and its images under a name such as "repository:tag".
func (r *Registry) PushIndex(reference string, index v1.ImageIndex) error {
	ref, err := name.ParseReference(r.Address+"/"+reference, name.Insecure)
	if err != nil {
		return err
	}
	return remote.WriteIndex(ref, index, remote.WithTransport(r))
}

// Add stores the tool cache's image of that name, with busybox on top.
func (r *Registry) Add(name string) error { return r.AddFrom(name, name) }

// AddFrom stores an image that has the tool cache's image base, then busybox, and then more layers.
func (r *Registry) AddFrom(reference, base string, more ...[]byte) error {
	var layers [][]byte
	if base != "busybox" {
		tree, err := Tree(base)
		if err != nil {
			return err
		}
		layers = append(layers, tree)
	}
	busybox, err := Busybox()
	if err != nil {
		return err
	}
	layers = append(layers, busybox)
	image, err := NewImage(v1.Config{Cmd: []string{"sleep", "2147483647"}}, append(layers, more...)...)
	if err != nil {
		return err
	}
	return r.Push(reference, image)
}

// Tree returns the tool cache's image of that name as a layer.
func Tree(name string) ([]byte, error) {
	tree, err := exec.Command("tar", "-C", Tool("image-"+name), "-c", ".").Output()
	if err != nil {
		return nil, fmt.Errorf("pack image %s; use `sudo make test`: %w", name, err)
	}
	return tree, nil
}

// NewImage makes an image of uncompressed layers.
func NewImage(config v1.Config, layers ...[]byte) (v1.Image, error) {
	config.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/busybox"}, config.Env...)
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	for _, layer := range layers {
		if err == nil {
			image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.OCIUncompressedLayer))
		}
	}
	return image, err
}

// File is an entry of a layer. A name that ends in a slash is a directory.
type File struct {
	Name, Content, Symlink string
	Mode                   int64
}

// Layer packs files.
func Layer(files ...File) []byte {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, f := range files {
		header := &tar.Header{Name: f.Name, Size: int64(len(f.Content)), Linkname: f.Symlink, Mode: cmp.Or(f.Mode, 0o755)}
		if f.Symlink != "" {
			header.Typeflag = tar.TypeSymlink
		}
		// Writing to memory does not fail.
		_ = w.WriteHeader(header)
		_, _ = io.WriteString(w, f.Content)
	}
	_ = w.Close()
	return buffer.Bytes()
}

// Busybox returns a layer with busybox's programs in /busybox, and a few users.
var Busybox = sync.OnceValues(func() ([]byte, error) {
	path := Tool("image-busybox", "usr/bin/busybox")
	binary, readErr := os.ReadFile(path)
	applets, listErr := exec.Command(path, "--list").Output()
	files := []File{
		{Name: "busybox/"},
		{Name: "busybox/busybox", Content: string(binary)},
		{Name: "tmp/", Mode: 0o1777},
		{Name: "etc/"},
		{Name: "run/"},
		{Name: "var/"},
		{Name: "var/run", Symlink: "/run"},
		{Name: "etc/passwd", Mode: 0o644, Content: "root:x:0:0::/root:/busybox/sh\napp:x:1000:1000::/tmp:/busybox/sh\nnobody:x:65534:65534::/:/busybox/false\n"},
		{Name: "etc/group", Mode: 0o644, Content: "root:x:0:\napp:x:1000:\nnogroup:x:65534:\n"},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, File{Name: "busybox/" + applet, Symlink: "busybox"})
		}
	}
	return Layer(files...), errors.Join(readErr, listErr)
})
