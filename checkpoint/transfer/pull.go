package transfer

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// Artifact is a checkpoint in a registry whose signature has been verified.
type Artifact struct {
	ID   string
	Size int64
	// Registry is the host that has it.
	Registry string

	ref   store.Ref
	parts []ocispec.Descriptor
	repo  *remote.Repository
	keys  keys
}

func refuse(ref store.Ref, why string) error {
	return fault.New(codes.PermissionDenied, "the registry's %s is refused: %s", ref, why)
}

// Find looks a checkpoint up, and fails unless a trusted key has signed it under this very name.
func (r Remote) Find(ctx context.Context, ref store.Ref) (*Artifact, error) {
	repo, k, err := r.open(ref)
	if err != nil {
		return nil, err
	}
	signed, signature, err := fetchStatement(ctx, repo, ref)
	if errors.Is(err, errdef.ErrNotFound) {
		return nil, fault.New(codes.NotFound, "the registry has no checkpoint %s", ref)
	} else if err != nil {
		return nil, fmt.Errorf("look up %s in the registry: %w", ref, err)
	}
	var s statement
	switch {
	case !k.trusts(signed, signature):
		return nil, refuse(ref, "no key in "+trustedFile+" has signed it")
	case json.Unmarshal(signed, &s) != nil || s.Type != statementType:
		return nil, refuse(ref, "it is of a kind that this cri-shim does not read; upgrade cri-shim")
	case s.Ref != ref:
		return nil, refuse(ref, fmt.Sprintf("it was signed as %.200q", s.Ref))
	case s.Size < 0 || len(s.Parts) > maxParts || slices.ContainsFunc(s.Parts, func(p ocispec.Descriptor) bool { return p.Size > maxPartSize }):
		return nil, refuse(ref, "its parts are over the limits")
	}
	return &Artifact{s.ID, s.Size, repo.Reference.Registry, ref, s.Parts, repo, k}, nil
}

func fetchStatement(ctx context.Context, repo *remote.Repository, ref store.Ref) (signed, signature []byte, err error) {
	_, data, err := oras.FetchBytes(ctx, repo, ref.Name, oras.FetchBytesOptions{MaxBytes: maxDocumentSize})
	if err != nil {
		return nil, nil, err
	}
	var manifest ocispec.Manifest
	if json.Unmarshal(data, &manifest) != nil || manifest.Config.Size > maxDocumentSize || manifest.Config.Digest.Validate() != nil {
		return nil, nil, errors.New("it is not a checkpoint")
	}
	signature, _ = base64.StdEncoding.DecodeString(manifest.Annotations[signatureAnnotation]) // A garbled one does not verify.
	signed, err = content.FetchAll(ctx, repo.Blobs(), manifest.Config)
	return signed, signature, err
}

// Pull puts the checkpoint in the store, whole or not at all.
func (a *Artifact) Pull(ctx context.Context, into *store.Store, progress *Progress) (store.Entry, error) {
	draft, err := into.Draft(a.ref)
	if err != nil {
		return store.Entry{}, err
	}
	defer draft.Close()
	if err := into.MakeRoom(draft.Dir, a.Size); err != nil {
		return store.Entry{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sealed, feed := io.Pipe()
	defer sealed.Close()
	go func() {
		feed.CloseWithError(fault.Contain(func() error { return a.download(ctx, feed, filepath.Dir(draft.Dir)) })())
	}()
	if err := a.unseal(ctx, sealed, draft.Dir, progress); err != nil {
		return store.Entry{}, fmt.Errorf("pull %s: %w", a.ref, err)
	}
	return draft.Commit()
}

// download passes a part on only once all of it has matched its digest.
func (a *Artifact) download(ctx context.Context, w io.Writer, spoolDir string) error {
	part, err := spool(spoolDir)
	if err != nil {
		return err
	}
	defer part.Close()
	for _, described := range a.parts {
		if err := persist(ctx, func(ctx context.Context) error { return a.fetchPart(ctx, described, part) }); err != nil {
			return err
		}
		if _, err := io.Copy(w, contentOf(part, described.Size)); err != nil {
			return err
		}
	}
	return nil
}

func (a *Artifact) fetchPart(ctx context.Context, described ocispec.Descriptor, part *os.File) error {
	body, err := a.repo.Blobs().Fetch(ctx, described)
	if err != nil {
		return err
	}
	defer body.Close()
	checked := content.NewVerifyReader(body, described)
	if _, err := io.Copy(io.NewOffsetWriter(part, 0), checked); err != nil {
		return err
	}
	if checked.Verify() != nil {
		return refuse(a.ref, "a part is not the one that was signed")
	}
	return nil
}

func (a *Artifact) unseal(ctx context.Context, sealed io.Reader, dir string, progress *Progress) error {
	compressed, err := age.Decrypt(sealed, a.keys.identities...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return refuse(a.ref, "no key in "+ageFile+" opens it")
	} else if err != nil {
		return err
	}
	packed, err := zstd.NewReader(compressed, zstd.WithDecoderMaxWindow(windowSize), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer packed.Close()
	return format.Unpack(ctx, io.TeeReader(packed, progress), dir, a.Size)
}
