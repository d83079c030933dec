package transfer

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	goruntime "runtime"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// Push sends a checkpoint, and returns its reference in the registry. It replaces one of the same name there.
func (r Remote) Push(ctx context.Context, lease *store.Lease, progress *Progress) (string, error) {
	repo, k, err := r.open(lease.Ref)
	if err != nil {
		return "", err
	}
	signer, err := loadSigningKey(r.KeysDir)
	if err != nil {
		return "", err
	}
	packed, packer := io.Pipe()
	defer packed.Close()
	go func() {
		packer.CloseWithError(fault.Contain(func() error { return seal(ctx, packer, lease.Path, k, progress) })())
	}()
	s := statement{Type: statementType, Ref: lease.Ref, ID: lease.ID, Size: lease.Size}
	if s.Parts, err = pushParts(ctx, repo, packed, filepath.Dir(lease.Path)); err == nil {
		err = publish(ctx, repo, s, signer)
	}
	if err != nil {
		return "", fmt.Errorf("push %s: %w", lease.Ref, err)
	}
	return repo.Reference.String() + ":" + lease.Name, nil
}

func seal(ctx context.Context, w io.Writer, dir string, k keys, progress *Progress) error {
	const maxWorkers = 4
	cp, err := format.Open(dir)
	if err != nil {
		return err
	}
	defer cp.Close()
	recipient, err := k.recipient()
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(w, recipient)
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(windowSize/4),
		zstd.WithEncoderConcurrency(min(goruntime.GOMAXPROCS(0), maxWorkers)), zstd.WithConcurrentBlocks(true))
	if err != nil {
		return err
	}
	return errors.Join(cp.Pack(ctx, io.MultiWriter(compressed, progress)), compressed.Close(), encrypted.Close())
}

// pushParts cuts a stream into blobs, and sends each while the next is being made.
func pushParts(ctx context.Context, repo *remote.Repository, stream io.Reader, spoolDir string) (parts []ocispec.Descriptor, err error) {
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(1)
	for err == nil && ctx.Err() == nil {
		part, spoolErr := spool(spoolDir)
		if err = spoolErr; err != nil {
			break
		}
		hash, described := sha256.New(), ocispec.Descriptor{MediaType: partType}
		described.Size, err = io.CopyN(io.MultiWriter(part, hash), stream, partSize)
		if described.Size == 0 {
			_ = part.Close()
			break
		}
		described.Digest = digest.NewDigest(digest.SHA256, hash)
		if parts = append(parts, described); len(parts) > maxParts {
			err = fmt.Errorf("it has more than %d parts", maxParts)
		}
		uploads.Go(fault.Contain(func() error {
			defer part.Close()
			return persist(ctx, func(ctx context.Context) error { return repo.Push(ctx, described, contentOf(part, described.Size)) })
		}))
	}
	ended := context.Cause(ctx)
	if uploadErr := uploads.Wait(); uploadErr != nil || errors.Is(err, io.EOF) {
		return parts, uploadErr
	}
	return nil, errors.Join(err, ended)
}

func publish(ctx context.Context, repo *remote.Repository, s statement, signer ed25519.PrivateKey) error {
	signed, err := json.Marshal(s)
	if err != nil {
		return err
	}
	config, err := oras.PushBytes(ctx, repo, statementType, signed)
	if err != nil {
		return err
	}
	manifest, err := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: s.Parts,
		Annotations: map[string]string{signatureAnnotation: base64.StdEncoding.EncodeToString(ed25519.Sign(signer, signed))},
	})
	if err != nil {
		return err
	}
	_, err = oras.TagBytes(ctx, repo, ocispec.MediaTypeImageManifest, manifest, s.Name)
	return err
}
