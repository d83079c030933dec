package capture

import "context"

func (c *capture) describeInitFiles(context.Context) error { return nil }
