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
	// One part is sent while the next is made, and together they are little more than the checkpoint.
	tempDir, removeTempDir, err := lease.TempDir(min(2*partSize, lease.Size))
	if err != nil {
		return "", fmt.Errorf("push %s: %w", lease.Ref, err)
	}
	defer removeTempDir()
	encrypted := startStream(ctx, func(ctx context.Context, w io.Writer) error { return packAndEncrypt(ctx, w, lease.Path, k, progress) })
	parts, err := pushParts(ctx, repo, encrypted, tempDir)
	encrypted.stop()
	if err != nil {
		return "", fmt.Errorf("push %s: %w", lease.Ref, err)
	}
	s := statement{Type: statementType, Ref: lease.Ref, ID: lease.ID, Size: lease.Size, Parts: parts}
	err = withRetries(ctx, func(ctx context.Context) error { return publish(ctx, repo, s, signer) })
	if err != nil {
		return "", fmt.Errorf("push %s: %w", lease.Ref, err)
	}
	return repo.Reference.String() + ":" + lease.Name, nil
}

func packAndEncrypt(ctx context.Context, w io.Writer, dir string, k keys, progress *Progress) error {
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
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(maxWindowBytes/4),
		zstd.WithEncoderConcurrency(min(goruntime.GOMAXPROCS(0), maxWorkers)), zstd.WithConcurrentBlocks(true))
	if err != nil {
		return err
	}
	return errors.Join(cp.Pack(ctx, io.MultiWriter(compressed, progress)), compressed.Close(), encrypted.Close())
}

// pushParts cuts a stream into blobs, and sends each while the next is being made.
func pushParts(ctx context.Context, repo *remote.Repository, stream io.Reader, tempDir string) (parts []ocispec.Descriptor, err error) {
	group, ctx := errgroup.WithContext(ctx)
	// Unbuffered, so that there are at most two parts on the disk.
	made := make(chan madePart)
	group.Go(fault.Contain(func() error {
		defer close(made)
		return cutParts(ctx, stream, tempDir, made)
	}))
	group.Go(fault.Contain(func() error {
		for part := range made {
			err := withRetries(ctx, func(ctx context.Context) error {
				return repo.Push(ctx, part.described, part.file.content(part.described.Size))
			})
			part.file.remove()
			if err != nil {
				return err
			}
			parts = append(parts, part.described)
		}
		return nil
	}))
	err = group.Wait()
	return parts, err
}

// madePart is a part that is ready to be sent.
type madePart struct {
	file      partFile
	described ocispec.Descriptor
}

func cutParts(ctx context.Context, stream io.Reader, tempDir string, made chan<- madePart) error {
	for count := 1; ; count++ {
		part, err := cutPart(stream, tempDir)
		if errors.Is(err, errNoMoreParts) {
			return nil
		}
		if err != nil {
			return err
		}
		if count > maxParts {
			part.file.remove()
			return fmt.Errorf("it has more than %d parts", maxParts)
		}
		select {
		case made <- part:
		case <-ctx.Done():
			part.file.remove()
			return context.Cause(ctx)
		}
	}
}

var errNoMoreParts = errors.New("the stream has ended")

func cutPart(stream io.Reader, tempDir string) (madePart, error) {
	file, err := newPartFile(tempDir)
	if err != nil {
		return madePart{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), io.LimitReader(stream, partSize))
	if err == nil && size == 0 {
		err = errNoMoreParts
	}
	if err != nil {
		file.remove()
		return madePart{}, err
	}
	described := ocispec.Descriptor{MediaType: partType, Digest: digest.NewDigest(digest.SHA256, hash), Size: size}
	return madePart{file: file, described: described}, nil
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
		Versioned:   specs.Versioned{SchemaVersion: 2},
		MediaType:   ocispec.MediaTypeImageManifest,
		Config:      config,
		Layers:      s.Parts,
		Annotations: map[string]string{signatureAnnotation: base64.StdEncoding.EncodeToString(ed25519.Sign(signer, signed))},
	})
	if err != nil {
		return err
	}
	_, err = oras.TagBytes(ctx, repo, ocispec.MediaTypeImageManifest, manifest, s.Name)
	return err
}
