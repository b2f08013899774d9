package main

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

// fakeDNS makes each of its calls a place for faults.
type fakeDNS struct {
	kittest.Outside
	names sync.Map
}

func (f *fakeDNS) Register(ctx context.Context, name string) error {
	return f.Do(ctx, "register", func() error { f.names.Store(name, true); return nil })
}

func (f *fakeDNS) Unregister(ctx context.Context, name string) error {
	return f.Do(ctx, "unregister", func() error { f.names.Delete(name); return nil })
}

func TestEverySiteHasOneAddressWhateverFails(t *testing.T) {
	const site = `{apiVersion: example.com/v1, kind: Site, metadata: {name: home}, spec: {page: hello}}`
	kittest.Explore(t, kittest.Options{Scheme: scheme, CRDs: kittest.LoadCRDs(t, "."), Role: "role.yaml"}, func() kittest.Trial {
		dns := &fakeDNS{} // outlives the operator's crashes
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error { return operate(ctx, cluster, dns) },
			Steps:    []kittest.Step{kittest.Apply(site), kittest.Delete(site)},
			Outside:  &dns.Outside,
			Check: func(ctx context.Context, c client.Client) error {
				var sites SiteList
				if err := c.List(ctx, &sites); err != nil {
					return err
				}
				names := 0
				for range dns.names.Range {
					names++
				}
				if names != len(sites.Items) {
					return fmt.Errorf("%d sites have %d addresses", len(sites.Items), names)
				}
				return nil
			},
		}
	})
}
