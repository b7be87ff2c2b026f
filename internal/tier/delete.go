package tier

import (
	"context"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/deadline"
)

// delete removes a segment's objects. Kafka gives up deleting a topic's segments at the first error,
// so a delete that fails is journalled and finished later.
func (c *call) delete(ctx context.Context) error {
	limit := c.settings.DeleteTimeout
	ctx, timeLimit := deadline.With(ctx, limit, timeoutError("not finished", limit, "yarder.delete.timeout.ms"))
	defer timeLimit.Stop()

	// Locking fails only when ctx has ended. Delete is called even then, since it still journals the work.
	unlock, lockErr := c.locks.lockForDelete(ctx, c.name)
	if lockErr == nil {
		defer unlock()
	}
	defer c.reader.Forget(c.name)

	if err := c.writer.Delete(ctx, c.log, c.name); err != nil {
		return fmt.Errorf("%w; the delete is journalled and will be finished later", errors.Join(lockErr, err))
	}
	return nil
}
