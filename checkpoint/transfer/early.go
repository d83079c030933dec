package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/partial"
	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// maxOutage is how long clones wait for a registry that gives nothing, or nothing that verifies, before they are killed.
const maxOutage = 30 * time.Second

// PullWhileInUse is Pull, but lets lazy restores begin once all but the pages has arrived, and calls offered then.
// Their faults are fetched first, then the working set, then the rest. The process that calls it must outlast them.
// An artifact of version 1 is never offered.
func (a *Artifact) PullWhileInUse(ctx context.Context, into *store.Store, offered func()) (store.Entry, error) {
	if a.statement.Type == statementTypeV1 {
		return a.Pull(ctx, into, new(Progress))
	}
	draft, err := into.DraftEvicting(a.statement.Ref, a.Kind, store.EvictsAutomatic)
	if err != nil {
		return store.Entry{}, err
	}
	defer draft.Close()
	d := &download{progress: new(Progress), requestBytes: shortRequestBytes}
	err = a.begin(ctx, draft, d)
	if err == nil {
		err = d.fetchAll(ctx, d.whole, 0, d.whole.index.FirstOfPages)
	}
	if err == nil {
		err = d.finishWhileInUse(ctx, draft, offered)
	}
	if err != nil {
		return store.Entry{}, fmt.Errorf("pull %s: %w", a.statement.Ref, err)
	}
	return draft.Commit()
}

func (d *download) finishWhileInUse(ctx context.Context, draft *store.Draft, offered func()) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d.outageLimit = maxOutage
	faults := newFaults(d, fail)
	d.readers, err = partial.Listen(d.dir, largePages(d.manifest.Files), func(path string, e format.Extent) { faults.want(ctx, path, e) })
	if err != nil {
		return err
	}
	if err := draft.Offer(); err != nil {
		return err
	}
	offered()

	if d.workingSet != nil {
		if err := d.fetchAll(ctx, d.workingSet, 0, len(d.workingSet.index.Pieces)); err != nil {
			slog.Warn("going on without a checkpoint's working set", "error", err)
		}
	}
	err = d.finish(ctx, d.whole.index.FirstOfPages)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		// If the disk has failed, what was written may be lost.
		revokeErr := d.readers.Revoke()
		d.readers.Close(err)
		// The files stay for the starts under way, which would take their loss for damage.
		return errors.Join(err, revokeErr, draft.Withdraw(), draft.AwaitLeases())
	}
	// A start that has a lease may have yet to connect.
	err = draft.AwaitLeases()
	d.readers.Close(errors.New("it has ended"))
	fail(nil)
	faults.running.Wait()
	return errors.Join(err, d.readers.Remove())
}
