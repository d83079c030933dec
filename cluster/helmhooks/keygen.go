// Package helmhooks has what Helm runs as Jobs: one before an installation or an upgrade, and one before the removal.
package helmhooks

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/cluster/kube"
)

// CreateKeys makes a Secret with new keys for the registry, unless it exists. That needs no right to read a Secret.
func CreateKeys(ctx context.Context, api *kube.Client, namespace, name string) error {
	dir, err := os.MkdirTemp("", "keys")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if out, err := exec.CommandContext(ctx, "/payload/bin/cri-shim", "checkpoints", "keygen", "--checkpoint-keys", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("make keys: %w: %s", err, out)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{}}
	for _, file := range files {
		secret.Data[file.Name()], err = os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return err
		}
	}
	_, err = api.Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		slog.Info("keeping the keys that exist", "secret", name)
		return nil
	}
	return err
}
