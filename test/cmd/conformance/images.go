package main

import (
	"errors"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// setuidProgram is the name under which this binary is the program of the nonewprivs image.
const setuidProgram = "nnp"

// serveStandIns answers for every public registry, with images made when they are first asked for.
func serveStandIns() error {
	var (
		registry *node.Registry
		made     sync.Map
	)
	registry, err := node.StartRegistry("127.0.0.1:0", func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			repository, tag, isManifest := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v2/"), "/manifests/")
			if isDigest := strings.Contains(tag, ":"); isManifest && !isDigest {
				push, _ := made.LoadOrStore(r.URL.Path, sync.OnceValue(func() error { return pushStandIn(registry, repository, tag) }))
				if err := push.(func() error)(); err != nil {
					http.Error(w, err.Error(), http.StatusNotFound)
					return
				}
			}
			next.ServeHTTP(w, r)
		})
	})
	if err != nil {
		return err
	}
	return registry.StandInForAll()
}

func pushStandIn(registry *node.Registry, repository, tag string) error {
	name := path.Base(repository)
	config, layers, err := standIn(name)
	if err != nil {
		return err
	}
	// All the tags of these two are one image. Any other tag is an image of its own.
	if name != "test-image-tags" && name != "pause" {
		name += ":" + tag
	}
	config.Labels = map[string]string{"stands-in-for": name}
	image, err := node.NewImage(config, layers...)
	if err != nil {
		return err
	}
	return registry.Push(repository+":"+tag, image)
}

const (
	users  = "root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33:www-data:/var/www:/bin/false\nnobody:x:65534:65534:nobody:/home:/bin/false\n"
	groups = "root:x:0:\nwheel:x:10:root\nwww-data:x:33:\nnogroup:x:65534:\n"
)

// imageUsers has the user that critest expects of an image, by the image's name.
var imageUsers = map[string]string{
	"test-image-user-uid":            "1002",
	"test-image-user-username":       "www-data",
	"test-image-user-uid-group":      "1003:1003",
	"test-image-user-username-group": "www-data:1004",
	"test-image-predefined-group":    "1000",
}

// standIn returns an image that does what critest expects of the public one with that name.
func standIn(name string) (config v1.Config, layers [][]byte, err error) {
	busybox, err := node.Busybox()
	if err != nil {
		return config, nil, err
	}
	files := []node.File{
		{Name: "etc/passwd", Content: users},
		{Name: "etc/group", Content: groups},
		{Name: "busybox/ipcs", Content: "#!/busybox/sh\ncat /proc/sysvipc/shm\n"},
	}
	config.Cmd = []string{"sh"}
	config.User = imageUsers[name]
	switch {
	case strings.Contains(name, "nginx"):
		nginx, err := node.Tree("nginx")
		port := "80"
		if name != "nginx" {
			port = "12003" // That of the image for the host network.
		}
		config.Cmd = []string{"nginx", "-e", "stderr", "-c", "/stand-in.conf"}
		files = append(files, node.File{Name: "usr/bin/sh", Symlink: "/busybox/sh"}, node.File{
			Name: "stand-in.conf", Content: "daemon off; user www-data; pid /var/run/nginx.pid; events {} http { access_log off; server { listen " + port + "; return 200 ok; } }",
		})
		return config, [][]byte{nginx, busybox, node.Layer(files...)}, err
	case name == "httpd":
		config.Cmd = []string{"sh", "-c", "echo httpd | tee /tmp/index.html >&2; echo httpd; exec httpd -f -h /tmp"}
	case name == "nonewprivs":
		var self []byte
		self, err = os.ReadFile("/proc/self/exe")
		config.Cmd = []string{"/" + setuidProgram}
		files = append(files, node.File{Name: setuidProgram, Content: string(self), Mode: 0o4755})
	case name == "test-image-predefined-group":
		files[0].Content += "default-user:x:1000:1000::/home:/bin/sh\n"
		files[1].Content += "default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"
	}
	// A spec masks /bin/ls and expects the shell to miss it. The static busybox
	// would run its own, so the shell is the dynamic one, and ls is no link.
	shell, shellErr := node.Tree("shell")
	files = append(files, node.File{Name: "busybox/.wh.ls"}, node.File{Name: "usr/bin/ls", Content: "#!/bin/sh\nexec busybox ls \"$@\"\n"})
	// Process 1 is left out because this node's sandboxes run sleep, where others run pause.
	files = append(files, node.File{Name: "usr/bin/pgrep", Content: "#!/bin/sh\npidof \"$@\" | tr ' ' '\\n' | grep -vx 1\n"})
	for _, program := range []string{"sh", "sleep", "echo", "cat", "top"} {
		files = append(files, node.File{Name: "usr/bin/" + program, Symlink: "busybox"})
	}
	return config, [][]byte{shell, busybox, node.Layer(files...)}, errors.Join(err, shellErr)
}
