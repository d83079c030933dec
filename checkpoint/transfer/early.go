package transfer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/partial"
	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// maxOutage is how long clones wait for a registry that gives nothing, or nothing that verifies, before they are killed.
const maxOutage = 30 * time.Second

// finishWhileInUse offers the draft to lazy restores, and fetches its pages: their faults first, then the working set, then the rest.
func (d *download) finishWhileInUse(ctx context.Context, draft *store.Draft) (err error) {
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
	d.Offered()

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
