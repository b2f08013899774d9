package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/examples/cloud/provider"
)

// story is what a user does, and sees.
type story struct {
	out       io.Writer
	cluster   client.Client
	cloud     *provider.Cloud
	api       provider.Client
	namespace string
}

func (s story) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: name}
}

func (s story) resource(name, parent string) Resource {
	return Resource{ObjectMeta: s.meta(name), Spec: Spec{Credentials: "credentials", Parent: parent}}
}

func (s story) network() *Network   { return &Network{s.resource("main", "")} }
func (s story) subnet() *Subnet     { return &Subnet{s.resource("private", "main")} }
func (s story) instance() *Instance { return &Instance{s.resource("web", "private")} }

func (s story) credentials() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: s.meta("credentials"), Data: map[string][]byte{"token": []byte(s.cloud.Token)}}
}

func (s story) play(ctx context.Context) error {
	for _, scene := range []func(context.Context) error{s.build, s.throttle, s.pause, s.importAndKeep, s.deleteEverything} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s story) build(ctx context.Context) error {
	fmt.Fprintln(s.out, "== Everything is created in the wrong order. Each waits for what it uses.")
	return errors.Join(
		s.create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, s.instance(), s.subnet(), s.network()),
		s.show(ctx, s.network(), "Ready", "DependencyNotReady"),
		s.create(ctx, s.credentials()),
		s.show(ctx, s.network(), "Ready", "Available"), s.show(ctx, s.subnet(), "Ready", "Available"), s.show(ctx, s.instance(), "Ready", "Available"),
	)
}

func (s story) throttle(ctx context.Context) error {
	fmt.Fprintln(s.out, "\n== The provider answers a check of the Network with 429. That says nothing about its health.")
	s.cloud.Ban(time.Second)
	calls := s.cloud.Calls()
	return errors.Join(
		s.patch(ctx, s.network(), `{"metadata":{"annotations":{"cloud.ctrlkit.dev/reconcile":"now"}}}`),
		until(ctx, func() bool { return s.cloud.Calls() > calls }),
		s.show(ctx, s.network(), "Ready", "Available"),
	)
}

func (s story) pause(ctx context.Context) error {
	fmt.Fprintln(s.out, "\n== The Instance is paused, and resumed.")
	return errors.Join(
		s.patch(ctx, s.instance(), `{"metadata":{"annotations":{"cloud.ctrlkit.dev/paused":"true"}}}`),
		s.show(ctx, s.instance(), "Paused", "Paused"),
		s.patch(ctx, s.instance(), `{"metadata":{"annotations":{"cloud.ctrlkit.dev/paused":null}}}`),
		s.show(ctx, s.instance(), "Paused", ""),
	)
}

func (s story) importAndKeep(ctx context.Context) error {
	fmt.Fprintln(s.out, "\n== A network that was made by hand is imported. Its policy is misspelt, and then corrected.")
	s.api.Token = s.cloud.Token
	var old provider.Thing
	err := until(ctx, func() bool { // the ban may not be over
		var err error
		old, err = s.api.Create(ctx, provider.Networks, "", "")
		return err == nil
	})
	legacy := &Network{s.resource("legacy", "")}
	legacy.Spec.Import, legacy.Spec.DeletionPolicy = old.ID, "keep"
	return errors.Join(err,
		s.create(ctx, legacy), s.show(ctx, legacy, "Ready", "Available"),
		s.cluster.Delete(ctx, legacy), s.show(ctx, legacy, "Ready", "UnknownPolicy"),
		s.patch(ctx, legacy, `{"spec":{"deletionPolicy":"Keep"}}`), s.awaitGone(ctx, legacy),
	)
}

func (s story) deleteEverything(ctx context.Context) error {
	fmt.Fprintln(s.out, "\n== The namespace is deleted, with the credentials in it. They go last.")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	return errors.Join(s.cluster.Delete(ctx, namespace), s.awaitGone(ctx, namespace))
}

func (s story) create(ctx context.Context, objects ...client.Object) (err error) {
	for _, obj := range objects {
		err = errors.Join(err, s.cluster.Create(ctx, obj))
	}
	return err
}

func (s story) patch(ctx context.Context, obj client.Object, patch string) error {
	return s.cluster.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(patch)))
}

func until(ctx context.Context, holds func() bool) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
}

// show prints a condition once it has that reason. An empty reason waits for it to go.
func (s story) show(ctx context.Context, obj managed, conditionType, reason string) error {
	var condition *metav1.Condition
	err := until(ctx, func() bool {
		err := s.cluster.Get(ctx, client.ObjectKeyFromObject(obj), obj)
		condition = meta.FindStatusCondition(obj.body().Status.Conditions, conditionType)
		return err == nil && (condition == nil && reason == "" || condition != nil && condition.Reason == reason)
	})
	kind, _ := s.cluster.GroupVersionKindFor(obj) // it is in the scheme
	if err != nil {
		return fmt.Errorf("wait for %s %s to be %s: %w", kind.Kind, obj.GetName(), reason, err)
	}
	if condition != nil {
		fmt.Fprintf(s.out, "%-8s %-8s %-8s %s=%s %s %s\n", kind.Kind, obj.GetName(), obj.body().Status.ID, conditionType, condition.Status, reason, condition.Message)
	}
	return nil
}

func (s story) awaitGone(ctx context.Context, obj client.Object) error {
	if err := until(ctx, func() bool { return apierrors.IsNotFound(s.cluster.Get(ctx, client.ObjectKeyFromObject(obj), obj)) }); err != nil {
		return fmt.Errorf("wait for %s to go: %w", obj.GetName(), err)
	}
	fmt.Fprintf(s.out, "%s is gone. The provider has:", obj.GetName())
	for _, thing := range s.cloud.Things() {
		fmt.Fprint(s.out, " ", thing.ID)
	}
	fmt.Fprintln(s.out)
	return nil
}
