package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/inspect"
)

// runWithPage gets some objects stuck, and serves the page that says why until ctx ends.
func runWithPage(ctx context.Context, out io.Writer, address string) error {
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("-inspect needs an address such as :8080: %w", err)
	}
	page, flush, err := inspect.Install(ctx, inspect.Options{})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends with Close

	err = run(ctx, out, func(s story, ctx context.Context) error {
		if err := s.getStuck(ctx); err != nil {
			return err
		}
		fmt.Fprintf(out, "\nThe page is at http://%s until you press Ctrl-C.\n", listener.Addr())
		return s.fight(ctx)
	})
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return errors.Join(err, server.Close(), flush(closing))
}

func (s story) contested() *Network { return &Network{s.resource("backup", "")} }

func (s story) getStuck(ctx context.Context) error {
	if err := s.build(ctx); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "\n== All three are deleted, but the provider protects the instance.")
	instance := s.instance()
	err := s.cluster.Get(ctx, client.ObjectKeyFromObject(instance), instance)
	s.cloud.Lock(instance.Status.ID)
	return errors.Join(err,
		s.create(ctx, s.contested(), &Subnet{s.resource("public", "edge")}),
		s.cluster.Delete(ctx, s.network()), s.cluster.Delete(ctx, s.subnet()), s.cluster.Delete(ctx, instance),
		s.show(ctx, s.network(), "Ready", "InUse"), s.show(ctx, s.subnet(), "Ready", "InUse"), s.show(ctx, instance, "Ready", "DeleteFailed"),
	)
}

// fight keeps overwriting a field of the operator's, until ctx ends.
func (s story) fight(ctx context.Context) error {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"status":{"id":"net-legacy"}}`))
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
			if err := s.cluster.Status().Patch(ctx, s.contested(), patch, client.FieldOwner("old-sync-job")); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}
