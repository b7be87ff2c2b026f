package catalog

import "context"

// Suspend makes every call fail with cause, apart from heartbeats and calls under DespiteSuspension. A nil cause ends that.
// It is how a broker stops serving a catalog that its bucket does not belong to.
func (c *Catalog) Suspend(cause error) {
	if cause == nil {
		c.suspension.Store(nil)
		return
	}
	c.suspension.Store(&suspension{error: cause})
}

// Suspended returns the cause that was given to Suspend, or nil.
func (c *Catalog) Suspended() error {
	if s := c.suspension.Load(); s != nil {
		return s
	}
	return nil
}

// A suspension counts as ErrUnreachable, so that clients are told to retry and the log is not flooded.
type suspension struct{ error }

func (s *suspension) Unwrap() []error { return []error{s.error, ErrUnreachable} }

type despiteSuspensionKey struct{}

// DespiteSuspension returns a context whose calls go through while the catalog is suspended.
func DespiteSuspension(ctx context.Context) context.Context {
	return context.WithValue(ctx, despiteSuspensionKey{}, true)
}

func (c *Catalog) checkSuspension(ctx context.Context) error {
	if err := c.Suspended(); err != nil && ctx.Value(despiteSuspensionKey{}) == nil {
		return err
	}
	return nil
}
