package kittest

import (
	"context"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

func bubble() string { return testbed.Bubble() }

func sleep(ctx context.Context, d time.Duration) error { return testbed.Sleep(ctx, d) }
