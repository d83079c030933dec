// Package transfer moves checkpoints between a node's store and an OCI registry.
// The registry is trusted with nothing: what it holds is encrypted, and nothing
// from it is decrypted or unpacked before a signature has been found to cover it.
package transfer

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

const (
	statementType       = "application/vnd.cri-shim.checkpoint.v1+json"
	partType            = "application/vnd.cri-shim.checkpoint.part.v1.tar+zstd+age"
	signatureAnnotation = "io.github.cri-shim.signature"

	maxDocumentBytes = 4 << 20
	maxPartBytes     = 128 << 20
	maxParts         = 8192
	// maxWindowBytes bounds the memory that zstd takes on either side.
	maxWindowBytes = 4 << 20
)

// partSize is how much a failed request has to repeat. It is a variable for the tests' sake.
var partSize int64 = maxPartBytes

// statement is the artifact's configuration, and is what is signed.
type statement struct {
	Type string `json:"type"`
	store.Ref
	ID    string               `json:"id"`
	Size  int64                `json:"size"`
	Parts []ocispec.Descriptor `json:"parts"`
}

// Remote is a place in a registry, and the keys for it.
type Remote struct {
	// Repository is such as registry.example/checkpoints. With http:// before it, there is no TLS.
	Repository string
	KeysDir    string
}

// Progress counts the bytes of a checkpoint that have been moved.
type Progress struct{ atomic.Int64 }

func (p *Progress) Write(data []byte) (int, error) {
	p.Add(int64(len(data)))
	return len(data), nil
}

// Check refuses a repository that is spelled wrongly.
func (r Remote) Check() error {
	_, err := r.parse("default")
	return err
}

func (r Remote) parse(namespace string) (*remote.Repository, error) {
	name, plain := strings.CutPrefix(strings.TrimPrefix(r.Repository, "https://"), "http://")
	repo, err := remote.NewRepository(strings.TrimSuffix(name, "/") + "/" + namespace)
	if err != nil || repo.Reference.Reference != "" {
		// It is not quoted, since it may have a password in it.
		return nil, errors.New("checkpoint-repository must be such as registry.example/checkpoints, in lower case, with no tag or password")
	}
	repo.PlainHTTP = plain
	return repo, nil
}

// open reads the credentials afresh, as it does the keys, so that both can be changed without a restart.
func (r Remote) open(ref store.Ref) (*remote.Repository, keys, error) {
	if err := ref.Check(); err != nil {
		return nil, keys{}, err
	}
	repo, err := r.parse(ref.Namespace)
	if err != nil {
		return nil, keys{}, err
	}
	logins, err := r.logins()
	if err != nil {
		return nil, keys{}, err
	}
	repo.Client = &auth.Client{
		Client:     &http.Client{Transport: retry.NewTransport(stallDetector{next: http.DefaultTransport})},
		Cache:      auth.NewCache(),
		Credential: credentials.Credential(logins),
	}
	k, err := loadKeys(r.KeysDir)
	return repo, k, err
}

// logins are those beside the keys, or else Docker's.
func (r Remote) logins() (credentials.Store, error) {
	own := filepath.Join(r.KeysDir, loginsFile)
	if _, err := os.Stat(own); err == nil {
		return credentials.NewStore(own, credentials.StoreOptions{})
	}
	if os.Getenv("HOME") == "" && os.Getenv("DOCKER_CONFIG") == "" { // As under systemd.
		return credentials.NewStore("/root/.docker/config.json", credentials.StoreOptions{})
	}
	return credentials.NewStoreFromDocker(credentials.StoreOptions{})
}

// partFile keeps one part out of memory.
type partFile struct{ *os.File }

func newPartFile(dir string) (partFile, error) {
	f, err := os.CreateTemp(dir, "part-")
	return partFile{File: f}, err
}

func (p partFile) content(size int64) io.Reader { return io.NewSectionReader(p, 0, size) }

func (p partFile) remove() {
	_ = p.Close()
	_ = os.Remove(p.Name()) // The store removes the directory in any case.
}
