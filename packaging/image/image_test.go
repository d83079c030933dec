package main

import (
	"archive/tar"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"
)

// stage lays out two architectures, as a user with a umask of 077 would.
func stage(t *testing.T) options {
	o := options{output: t.TempDir() + "/image", version: "v1.2.3+build", stage: t.TempDir(), arches: []string{"amd64", "arm64"}}
	for _, arch := range o.arches {
		dir := filepath.Join(o.stage, arch)
		require.NoError(t, os.MkdirAll(dir+"/1/tmp", 0o700))
		require.NoError(t, os.Chmod(dir+"/1/tmp", 0o700|os.ModeSticky))
		require.NoError(t, os.WriteFile(dir+"/1/LICENSE", []byte("terms"), 0o600))
		require.NoError(t, os.Mkdir(dir+"/2", 0o700))
		require.NoError(t, os.WriteFile(dir+"/2"+entrypoint, []byte(arch), 0o700))
	}
	return o
}

// build returns the layout's one entry, after checking every digest in it.
func build(t *testing.T, o options) (v1.ImageIndex, v1.Hash) {
	require.NoError(t, run(o, io.Discard))
	top, err := layout.ImageIndexFromPath(o.output)
	require.NoError(t, err)
	manifest, err := top.IndexManifest()
	require.NoError(t, err)
	require.Len(t, manifest.Manifests, 1)
	index, err := top.ImageIndex(manifest.Manifests[0].Digest)
	require.NoError(t, err)
	require.NoError(t, validate.Index(index))
	return index, manifest.Manifests[0].Digest
}

func listFiles(t *testing.T, image v1.Image) []string {
	stream := mutate.Extract(image)
	defer stream.Close()
	reader := tar.NewReader(stream)
	var files []string
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		files = append(files, fmt.Sprintf("%s %o %d:%d %q", header.Name, header.Mode, header.Uid, header.Gid, content))
	}
}

func TestEachArchitectureHasItsFilesForAnyUser(t *testing.T) {
	o := stage(t)
	index, _ := build(t, o)
	images := imagesIn(index)
	require.Len(t, images, len(o.arches))
	for i, arch := range o.arches {
		config, err := images[i].ConfigFile()
		require.NoError(t, err)
		require.Equal(t, "linux/"+arch, config.Platform().String())
		require.Equal(t, []string{"/cri-shim-agent"}, config.Config.Entrypoint)
		want := []string{`LICENSE 644 0:0 "terms"`, `tmp 1777 0:0 ""`, fmt.Sprintf("cri-shim-agent 755 0:0 %q", arch)}
		require.ElementsMatch(t, want, listFiles(t, images[i]))
	}
}

func TestSameFilesGiveTheSameDigest(t *testing.T) {
	_, first := build(t, stage(t))
	o := stage(t)
	require.NoError(t, os.Chtimes(o.stage+"/amd64/1/LICENSE", time.Time{}, time.Now().Add(-time.Hour)))
	require.NoError(t, os.Chmod(o.stage+"/amd64/1/LICENSE", 0o664))
	_, second := build(t, o)
	require.Equal(t, first, second)
}

func TestRebuildReusesOnlyIntactLayers(t *testing.T) {
	o := stage(t)
	index, first := build(t, o)
	require.Len(t, readLayers(o.output), 3, "the architectures share a layer")

	manifest, err := imagesIn(index)[0].Manifest()
	require.NoError(t, err)
	blob := filepath.Join(o.output, "blobs/sha256", manifest.Layers[1].Digest.Hex)
	require.NoError(t, os.Truncate(blob, 10))
	_, repaired := build(t, o)
	require.Equal(t, first, repaired)

	require.NoError(t, os.WriteFile(o.stage+"/amd64/2"+entrypoint, []byte("newer"), 0o700))
	index, _ = build(t, o)
	require.Contains(t, listFiles(t, imagesIn(index)[0]), `cri-shim-agent 755 0:0 "newer"`)
	require.NoFileExists(t, blob)
}

func TestLinkIsRefused(t *testing.T) {
	o := stage(t)
	require.NoError(t, os.Symlink("LICENSE", o.stage+"/arm64/1/link"))
	require.ErrorContains(t, run(o, io.Discard), "link is neither a plain file nor a directory")
}

// startRegistry returns the address of a registry without TLS, whose password is in Docker's configuration.
func startRegistry(t *testing.T) string {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	address := server.Listener.Addr().String()
	dir := t.TempDir()
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, address, base64.StdEncoding.EncodeToString([]byte("user:secret")))
	require.NoError(t, os.WriteFile(dir+"/config.json", []byte(config), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	return address
}

func TestPushPrintsTheReference(t *testing.T) {
	address := startRegistry(t)
	o := stage(t)
	_, digest := build(t, o)
	o.repository = "http://" + address + "/cri-shim"
	var out strings.Builder
	require.NoError(t, run(o, &out))

	tagged := address + "/cri-shim:v1.2.3_build"
	require.Contains(t, out.String(), fmt.Sprintf("--set image=%s@%s\n", tagged, digest))
	tag, err := name.NewTag(tagged)
	require.NoError(t, err)
	pushed, err := remote.Index(tag, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	require.NoError(t, err)
	require.NoError(t, validate.Index(pushed))
}

func TestPushRefusesBadDestinations(t *testing.T) {
	address := startRegistry(t)
	o := stage(t)
	o.repository = address + "/cri-shim"
	require.ErrorContains(t, run(o, io.Discard), "put http:// before its name")
	o.repository = "http://" + address + "/cri-shim:latest"
	require.ErrorContains(t, run(o, io.Discard), "without a tag")
}

func TestAnyVersionGivesATag(t *testing.T) {
	require.Equal(t, "v0.0.0-7.gabc-dirty", tagOf("v0.0.0-7.gabc-dirty"))
	require.Equal(t, "_release_1_2", tagOf("-release/1+2"))
	require.Len(t, tagOf(strings.Repeat("1", 200)), 128)
}
