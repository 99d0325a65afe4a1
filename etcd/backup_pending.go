package etcd

import (
	"context"
	"errors"

	"github.com/keelson/keelson/internal/job"
)

func (c *cluster) backUp(context.Context, *job.Run, string) (struct{}, error) {
	return struct{}{}, errors.New("snapshots are not built yet")
}
