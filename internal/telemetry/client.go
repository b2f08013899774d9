package telemetry

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/trace"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Write is a request that changes one object.
type Write struct {
	// Object is what the caller passed, or for an apply its metadata.
	Object      client.Object
	Subresource string
	// Refills tells whether success leaves the server's new state in Object.
	Refills bool
	DryRun  bool
	// Verb is filled in for Around.
	Verb string
}

// Client gives each API request a span. It wraps the client and not the transport,
// because the transport of a manager that somebody else made cannot be reached.
type Client struct {
	client.Client
	// Around, if set, is given each write, and must call send once.
	Around func(write Write, send func() error) error
}

func (c *Client) write(ctx context.Context, verb string, write Write, send func(context.Context) error) error {
	write.Verb = verb
	r := request{verb: verb, subresource: write.Subresource, object: write.Object, key: client.ObjectKeyFromObject(write.Object), dryRun: write.DryRun}
	if trace.SpanFromContext(ctx).IsRecording() && !write.DryRun {
		send = c.noting(verb, write, send)
	}
	if c.Around == nil {
		return r.record(ctx, c.Scheme(), send)
	}
	return c.Around(write, func() error { return r.record(ctx, c.Scheme(), send) })
}

// noting has a write remembered, so that the pass which it causes can link to it.
func (c *Client) noting(verb string, write Write, send func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := send(ctx); err != nil {
			return err
		}
		obj, span := write.Object, trace.SpanContextFromContext(ctx)
		gvk, _ := apiutil.GVKForObject(obj, c.Scheme()) // the write has worked
		change := Change{Kind: gvk.Kind, Key: client.ObjectKeyFromObject(obj), Version: obj.GetResourceVersion()}
		if verb == "delete" || object.Terminating(obj) && len(obj.GetFinalizers()) == 0 {
			change.Version = Deleted
		}
		if write.Refills || verb == "delete" || verb == "apply" && write.Subresource == "" {
			noteWrite(change, verb != "delete" && !object.Terminating(obj), span)
		}
		return nil
	}
}

func (c *Client) apply(ctx context.Context, subresource string, config runtime.ApplyConfiguration, dryRun []string, send func(context.Context) error) error {
	target := &metav1.PartialObjectMetadata{}
	identify(config, target)
	return c.write(ctx, "apply", Write{Object: target, Subresource: subresource, DryRun: len(dryRun) > 0}, func(ctx context.Context) error {
		err := send(ctx)
		if trace.SpanFromContext(ctx).IsRecording() {
			identify(config, target) // the reply has filled in its version
		}
		return err
	})
}

func patchVerb(patch client.Patch) string {
	if strings.HasPrefix(string(patch.Type()), "application/apply-patch") {
		return "apply"
	}
	return "patch"
}

// Get implements client.Client.
func (c *Client) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return request{verb: "get", object: obj, key: key}.recordIfSent(ctx, c.Scheme(), func(ctx context.Context) error {
		return c.Client.Get(ctx, key, obj, opts...)
	})
}

// List implements client.Client.
func (c *Client) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return request{verb: "list", object: list}.recordIfSent(ctx, c.Scheme(), func(ctx context.Context) error {
		return c.Client.List(ctx, list, opts...)
	})
}

// Create implements client.Client.
func (c *Client) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	dryRun := len((&client.CreateOptions{}).ApplyOptions(opts).DryRun) > 0
	return c.write(ctx, "create", Write{Object: obj, Refills: true, DryRun: dryRun}, func(ctx context.Context) error {
		return c.Client.Create(ctx, obj, opts...)
	})
}

// Update implements client.Client.
func (c *Client) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	dryRun := len((&client.UpdateOptions{}).ApplyOptions(opts).DryRun) > 0
	return c.write(ctx, "update", Write{Object: obj, Refills: true, DryRun: dryRun}, func(ctx context.Context) error {
		return c.Client.Update(ctx, obj, opts...)
	})
}

// Patch implements client.Client.
func (c *Client) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	dryRun := len((&client.PatchOptions{}).ApplyOptions(opts).DryRun) > 0
	return c.write(ctx, patchVerb(patch), Write{Object: obj, Refills: true, DryRun: dryRun}, func(ctx context.Context) error {
		return c.Client.Patch(ctx, obj, patch, opts...)
	})
}

// Apply implements client.Client.
func (c *Client) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.apply(ctx, "", config, (&client.ApplyOptions{}).ApplyOptions(opts).DryRun, func(ctx context.Context) error { return c.Client.Apply(ctx, config, opts...) })
}

// Delete implements client.Client.
func (c *Client) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	dryRun := len((&client.DeleteOptions{}).ApplyOptions(opts).DryRun) > 0
	return c.write(ctx, "delete", Write{Object: obj, DryRun: dryRun}, func(ctx context.Context) error {
		return c.Client.Delete(ctx, obj, opts...)
	})
}

// DeleteAllOf implements client.Client.
func (c *Client) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	dryRun := len((&client.DeleteAllOfOptions{}).ApplyOptions(opts).DryRun) > 0
	return request{verb: "deletecollection", object: obj, dryRun: dryRun}.record(ctx, c.Scheme(), func(ctx context.Context) error {
		return c.Client.DeleteAllOf(ctx, obj, opts...)
	})
}

// Status implements client.Client.
func (c *Client) Status() client.SubResourceWriter { return c.SubResource("status") }

// SubResource implements client.Client.
func (c *Client) SubResource(name string) client.SubResourceClient {
	return subresource{client: c, name: name, inner: c.Client.SubResource(name)}
}

type subresource struct {
	client *Client
	name   string
	inner  client.SubResourceClient
}

func (s subresource) of(obj client.Object, dryRun bool) Write {
	return Write{Object: obj, Subresource: s.name, Refills: s.name == "status", DryRun: dryRun}
}

func (s subresource) Get(ctx context.Context, obj, into client.Object, opts ...client.SubResourceGetOption) error {
	r := request{verb: "get", subresource: s.name, object: obj, key: client.ObjectKeyFromObject(obj)}
	return r.record(ctx, s.client.Scheme(), func(ctx context.Context) error { return s.inner.Get(ctx, obj, into, opts...) })
}

func (s subresource) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	dryRun := len((&client.SubResourceCreateOptions{}).ApplyOptions(opts).DryRun) > 0
	return s.client.write(ctx, "create", s.of(obj, dryRun), func(ctx context.Context) error { return s.inner.Create(ctx, obj, body, opts...) })
}

func (s subresource) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	dryRun := len((&client.SubResourceUpdateOptions{}).ApplyOptions(opts).DryRun) > 0
	return s.client.write(ctx, "update", s.of(obj, dryRun), func(ctx context.Context) error { return s.inner.Update(ctx, obj, opts...) })
}

func (s subresource) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	dryRun := len((&client.SubResourcePatchOptions{}).ApplyOptions(opts).DryRun) > 0
	return s.client.write(ctx, patchVerb(patch), s.of(obj, dryRun), func(ctx context.Context) error { return s.inner.Patch(ctx, obj, patch, opts...) })
}

func (s subresource) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return s.client.apply(ctx, s.name, config, (&client.SubResourceApplyOptions{}).ApplyOpts(opts).DryRun, func(ctx context.Context) error { return s.inner.Apply(ctx, config, opts...) })
}
