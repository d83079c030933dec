// Package selftest finds out whether a node can checkpoint and restore, by doing so
// to a small TCP server in a container of its own. `criu check` passes on nodes where that fails.
//
// It needs only runc and CRIU: the server is the running binary itself.
package selftest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/criulog"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/runtime"
)

// holdTimeout is how long the held connection's packets are dropped at most.
const holdTimeout = 10 * time.Minute

// Run saves a server and restores it through the given runc binary, and requires
// the clone to answer from its saved memory. It removes all that it made, also when
// ctx ends, and whatever an earlier run left because it was killed.
func Run(ctx context.Context, criu runtime.CRIU, runcBinary string) (err error) {
	if err := removeAbandoned(runcBinary); err != nil {
		return fmt.Errorf("clean up after an earlier test: %w", err)
	}
	w, err := newWorkspace(runcBinary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.remove()) }()

	secret := rand.Text()
	if err := saveServer(ctx, w, criu, secret); err != nil {
		return fmt.Errorf("save a test server: %w", err)
	}
	if err := w.runc.Destroy(context.WithoutCancel(ctx), w.containerID()); err != nil {
		return fmt.Errorf("remove the test server: %w", err)
	}
	if err := restoreServer(ctx, w, criu, secret); err != nil {
		return fmt.Errorf("restore a test server: %w", err)
	}
	return nil
}

// saveServer starts the server, tells it the secret, and saves it with that connection open.
func saveServer(ctx context.Context, w *workspace, criu runtime.CRIU, secret string) error {
	source, err := newContainer(w)
	if err != nil {
		return err
	}
	defer source.close()
	pid, err := w.runc.RunStandalone(source.standalone)
	if err != nil {
		return err
	}
	if err := source.awaitListening(ctx); err != nil {
		return err
	}
	client, err := connect(ctx, source.network)
	if err != nil {
		return err
	}
	defer client.close()
	if err := client.expect(ctx, secret, secret); err != nil {
		return err
	}

	cgroup, err := runtime.FindCgroup(w.containerID(), pid)
	if err != nil {
		return err
	}
	if err := cgroup.Freeze(); err != nil {
		return fmt.Errorf("freeze: %w", err)
	}
	// The hold goes with the network namespace if anything fails.
	hold := nethold.Hold{Namespace: source.network.path(), Name: "selftest"}
	if err := hold.Place(client.bothEnds(), holdTimeout); err != nil {
		return fmt.Errorf("%w; load the nf_tables module", err)
	}
	job := w.job(criu, "dump")
	if err := w.runc.Dump(ctx, w.containerID(), job, false); err != nil {
		return explain(ctx, err, filepath.Join(job.WorkDir, "dump.log"))
	}
	if err := errors.Join(hold.Release(), cgroup.Thaw()); err != nil {
		return err
	}
	return client.expect(ctx, question, secret)
}

// restoreServer restores the server in a new network namespace, and asks it for the secret.
func restoreServer(ctx context.Context, w *workspace, criu runtime.CRIU, secret string) error {
	clone, err := newContainer(w)
	if err != nil {
		return err
	}
	defer clone.close()
	job := w.job(criu, "restore")
	if err := adaptImages(job.Images, clone.standalone.Spec); err != nil {
		return fmt.Errorf("edit CRIU's images: %w", err)
	}
	pid, err := w.runc.RestoreStandalone(ctx, clone.standalone, job)
	if err != nil {
		return explain(ctx, err, filepath.Join(job.WorkDir, "restore.log"))
	}
	if err := syscall.Kill(pid, syscall.SIGCONT); err != nil {
		return fmt.Errorf("continue the clone: %w", err)
	}
	client, err := connect(ctx, clone.network)
	if err != nil {
		return err
	}
	defer client.close()
	return client.expect(ctx, question, secret)
}

// adaptImages makes the edits that every restored pod needs, so that the test
// fails with a CRIU whose images cri-shim cannot read, or that rejects the result.
func adaptImages(dir string, spec *specs.Spec) error {
	set, err := images.Open(dir)
	if err != nil {
		return err
	}
	if _, err := set.AdaptThreads(spec.Process); err != nil {
		return err
	}
	_, hasCgroupNamespace := runtime.Namespace(spec, specs.CgroupNamespace)
	if err := set.AdaptCgroups(hasCgroupNamespace); err != nil {
		return err
	}
	return set.Save()
}

// explain quotes CRIU's log, unless CRIU failed because it was stopped.
func explain(ctx context.Context, failure error, logPath string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return criulog.Explain(failure, logPath)
}
