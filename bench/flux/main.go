// Flux applies a bundle of 200 objects with a set and with Flux's package ssa, on a real server whose
// requests take 20 ms longer, and prints the time and the requests of each. It is a module of its own so that the kit does not depend on Flux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

const (
	latency = 20 * time.Millisecond
	// concurrency is that of a set.
	concurrency = 16
)

// app is one of the 25 applications in the bundle, which has a Namespace in place of the last ConfigMap.
const app = `
---
{apiVersion: v1, kind: ServiceAccount, metadata: {META}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {META}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {META}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME},
  subjects: [{kind: ServiceAccount, META}]}
---
{apiVersion: v1, kind: Secret, metadata: {META}, stringData: {password: NAME}}
---
{apiVersion: v1, kind: Service, metadata: {META}, spec: {clusterIP: None, selector: {app: NAME}, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {META}, spec: {podSelector: {matchLabels: {app: NAME}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {META}, spec: {selector: {matchLabels: {app: NAME}},
  template: {metadata: {labels: {app: NAME}}, spec: {serviceAccountName: NAME, containers: [{name: app, image: "app:VERSION"}]}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {META}, data: {name: NAME}}`

// bundle has version in its first Deployment alone.
func bundle(namespace, version string) ([]client.Object, error) {
	text := "{apiVersion: v1, kind: Namespace, metadata: {name: " + namespace + "}}"
	for i := range 25 {
		name := fmt.Sprint("app-", i)
		text += strings.NewReplacer("META", "name: "+name+", namespace: "+namespace, "NAME", name, "VERSION", version).Replace(app)
		version = "1"
	}
	return children.Parse([]byte(text[:strings.LastIndex(text, "\n---")]))
}

// slow delays and counts the requests of one side.
type slow struct {
	next     http.RoundTripper
	requests *atomic.Int64
}

func (s slow) RoundTrip(req *http.Request) (*http.Response, error) {
	s.requests.Add(1)
	time.Sleep(latency)
	return s.next.RoundTrip(req)
}

// side starts one way of applying. Each call of the result brings the bundle in a namespace to a version.
type side func(ctx context.Context, cluster *rest.Config, user client.Client, namespace string) (apply func(version string) error, stop func() error, err error)

func withFlux(ctx context.Context, cluster *rest.Config, _ client.Client, namespace string) (func(string) error, func() error, error) {
	c, err := client.New(cluster, client.Options{})
	if err != nil {
		return nil, nil, err
	}
	manager := ssa.NewResourceManager(c, polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{}), ssa.Owner{Field: "flux", Group: "example.com"})
	manager.SetConcurrency(concurrency)
	options := ssa.DefaultApplyOptions()
	options.WaitInterval = 10 * time.Millisecond // so that none of its time goes on waiting for the Namespace
	return func(version string) error {
		parsed, err := bundle(namespace, version)
		if err != nil {
			return err
		}
		objects := make([]*unstructured.Unstructured, len(parsed))
		for i, obj := range parsed {
			objects[i] = obj.(*unstructured.Unstructured)
		}
		_, err = manager.ApplyAllStaged(ctx, objects, options)
		return err
	}, func() error { return nil }, nil
}

// withKit goes through a controller, so its figures include the parent's finalizer and ledger, and the start of each watch.
func withKit(ctx context.Context, cluster *rest.Config, user client.Client, namespace string) (func(string) error, func() error, error) {
	type widget = *testapi.Widget
	set := children.Set[widget]{
		Name:   "bundle",
		Retain: func(widget, client.Object) bool { return false },
		Desired: func(_ context.Context, req *ctrlkit.Request[widget], _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			objects, err := bundle(namespace, req.Object.Spec.Value)
			return objects, ctrlkit.Done(), err
		},
	}
	parent := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: namespace, Labels: map[string]string{"run": namespace}}}
	var round atomic.Int32
	passes := make(chan error, 1)
	controller, err := ctrlkit.Start(ctx, cluster, ctrlkit.Funcs[widget]{OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[widget]) (ctrlkit.Action, error) {
		// Flux is not asked to wait for the Deployments either.
		_, err := set.CreateOrUpdate(ctx, req)
		if round.CompareAndSwap(req.Object.Spec.Size, -req.Object.Spec.Size) {
			passes <- err
		}
		return ctrlkit.Done(), err
	}}, ctrlkit.Config[widget]{Scheme: testapi.Scheme(), Finalizer: "example.com/cleanup", Selector: labels.SelectorFromSet(parent.Labels)})
	if err != nil {
		return nil, nil, err
	}
	return func(version string) (err error) {
		before := parent.DeepCopy()
		parent.Spec.Value, parent.Spec.Size = version, parent.Spec.Size+1
		if round.Store(parent.Spec.Size); parent.UID == "" {
			err = user.Create(ctx, parent)
		} else {
			err = user.Patch(ctx, parent, client.MergeFrom(before))
		}
		if err != nil {
			return err
		}
		return <-passes
	}, func() error { return controller.Stop(ctx) }, nil
}

var phases = []struct{ name, version string }{{"first apply", "1"}, {"unchanged", "1"}, {"one change", "2"}}

type figure struct {
	took     time.Duration
	requests int64
}

func measure(ctx context.Context, plane *rest.Config, start side, namespace string) (figures []figure, err error) {
	user, err := client.New(plane, client.Options{Scheme: testapi.Scheme()})
	if err != nil {
		return nil, err
	}
	var requests atomic.Int64
	cluster := rest.CopyConfig(plane)
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper { return slow{next, &requests} })
	apply, stop, err := start(ctx, cluster, user, namespace)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for _, phase := range phases {
		time.Sleep(time.Second) // for the server and the watches to come to rest
		before, began := requests.Load(), time.Now()
		if err := apply(phase.version); err != nil {
			return nil, err
		}
		figures = append(figures, figure{time.Since(began), requests.Load() - before})
	}
	return figures, nil
}

func run(ctx context.Context, out io.Writer, rounds int) (err error) {
	plane, err := controlplane.Start(ctx, controlplane.Options{CRDs: testapi.CRDs()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	var results [2][][]figure
	for round := range rounds {
		for i, start := range []side{withKit, withFlux} {
			figures, err := measure(ctx, plane.Config(), start, fmt.Sprintf("run-%d-%d", round, i))
			if err != nil {
				return err
			}
			results[i] = append(results[i], figures)
		}
	}
	fmt.Fprintln(out, "| 200 objects | ctrlkit | its requests | Flux | its requests |\n| --- | --- | --- | --- | --- |")
	for at, phase := range phases {
		fmt.Fprint(out, "| ", phase.name)
		for _, runs := range results {
			slices.SortFunc(runs, func(a, b []figure) int { return int(a[at].took - b[at].took) })
			fmt.Fprintf(out, " | %d ms | %d", runs[rounds/2][at].took.Milliseconds(), runs[rounds/2][at].requests)
		}
		fmt.Fprintln(out, " |")
	}
	return nil
}

func main() {
	rounds := flag.Int("rounds", 5, "how many runs of each side to take the median of")
	flag.Parse()
	log.SetLogger(logr.Discard())
	if err := run(context.Background(), os.Stdout, max(*rounds, 1)); err != nil {
		fmt.Fprintln(os.Stderr, "flux:", err)
		os.Exit(1)
	}
}
