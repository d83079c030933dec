package transfer

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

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

	ref      store.Ref
	manifest ocispec.Descriptor
	parts    []ocispec.Descriptor
	repo     *remote.Repository
	keys     keys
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
	found, err := fetchStatement(ctx, repo, ref)
	if errors.Is(err, errdef.ErrNotFound) {
		return nil, fault.New(codes.NotFound, "the registry has no checkpoint %s", ref)
	}
	if err != nil {
		return nil, fmt.Errorf("look up %s in the registry: %w", ref, err)
	}
	if !k.trusts(found.statement, found.signature) {
		return nil, refuse(ref, "no key in "+trustedFile+" has signed it")
	}
	var s statement
	err = json.Unmarshal(found.statement, &s)
	switch {
	case err != nil || s.Type != statementType:
		return nil, refuse(ref, "it is of a kind that this cri-shim does not read; upgrade cri-shim")
	case s.Ref != ref:
		return nil, refuse(ref, fmt.Sprintf("it was signed as %.200q", s.Ref))
	case s.Size < 0 || len(s.Parts) > maxParts || largestPartBytes(s.Parts) > maxPartBytes:
		return nil, refuse(ref, "its parts are over the limits")
	}
	return &Artifact{ID: s.ID, Size: s.Size, Registry: repo.Reference.Registry, ref: ref, manifest: found.manifest, parts: s.Parts, repo: repo, keys: k}, nil
}

func largestPartBytes(parts []ocispec.Descriptor) (largest int64) {
	for _, part := range parts {
		largest = max(largest, part.Size)
	}
	return largest
}

// signedStatement has not been verified yet.
type signedStatement struct {
	manifest  ocispec.Descriptor
	statement []byte
	signature []byte
}

func fetchStatement(ctx context.Context, repo *remote.Repository, ref store.Ref) (signedStatement, error) {
	described, data, err := oras.FetchBytes(ctx, repo, ref.Name, oras.FetchBytesOptions{MaxBytes: maxDocumentBytes})
	if err != nil {
		return signedStatement{}, err
	}
	var manifest ocispec.Manifest
	err = json.Unmarshal(data, &manifest)
	if err != nil || manifest.Config.Size > maxDocumentBytes || manifest.Config.Digest.Validate() != nil {
		return signedStatement{}, errors.New("it is not a checkpoint")
	}
	found := signedStatement{manifest: described}
	found.signature, _ = base64.StdEncoding.DecodeString(manifest.Annotations[signatureAnnotation]) // A garbled one does not verify.
	found.statement, err = content.FetchAll(ctx, repo.Blobs(), manifest.Config)
	return found, err
}

// Pull puts the checkpoint in the store, whole or not at all. A pod can cause it, so it evicts no named checkpoint.
func (a *Artifact) Pull(ctx context.Context, into *store.Store, progress *Progress) (store.Entry, error) {
	draft, err := into.AutomaticDraft(a.ref)
	if err != nil {
		return store.Entry{}, err
	}
	defer draft.Close()
	return a.PullInto(ctx, draft, progress)
}

// PullInto writes the checkpoint to a draft, and commits that.
func (a *Artifact) PullInto(ctx context.Context, draft *store.Draft, progress *Progress) (store.Entry, error) {
	tempDir, err := draft.MakeRoomWithTemp(a.Size, largestPartBytes(a.parts))
	if err != nil {
		return store.Entry{}, err
	}
	encrypted := startStream(ctx, func(ctx context.Context, w io.Writer) error { return a.download(ctx, w, tempDir) })
	err = a.decryptAndUnpack(ctx, encrypted, draft.Dir, progress)
	encrypted.stop()
	if err != nil {
		return store.Entry{}, fmt.Errorf("pull %s: %w", a.ref, err)
	}
	return draft.Commit()
}

// download passes a part on only once all of it has matched its digest.
func (a *Artifact) download(ctx context.Context, w io.Writer, tempDir string) error {
	part, err := newPartFile(tempDir)
	if err != nil {
		return err
	}
	defer part.remove()
	for _, described := range a.parts {
		err := withRetries(ctx, func(ctx context.Context) error { return a.fetchPart(ctx, described, part) })
		if err != nil {
			return err
		}
		if _, err := io.Copy(w, part.content(described.Size)); err != nil {
			return err
		}
	}
	return nil
}

func (a *Artifact) fetchPart(ctx context.Context, described ocispec.Descriptor, part partFile) error {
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

func (a *Artifact) decryptAndUnpack(ctx context.Context, encrypted io.Reader, dir string, progress *Progress) error {
	compressed, err := age.Decrypt(encrypted, a.keys.identities...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return refuse(a.ref, "no key in "+ageFile+" opens it")
	}
	if err != nil {
		return err
	}
	packed, err := zstd.NewReader(compressed, zstd.WithDecoderMaxWindow(maxWindowBytes), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer packed.Close()
	return format.Unpack(ctx, io.TeeReader(packed, progress), dir, a.Size)
}
