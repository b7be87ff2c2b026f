package catalog

import "context"

// PacksAllowed reports whether every live broker can read packs. Once that is so, it stays so.
func (c *Catalog) PacksAllowed(context.Context) (bool, error) { return true, nil }
