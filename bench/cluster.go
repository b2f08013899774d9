package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

const (
	roleUnrelated = "unrelated"
	unrelatedSize = 10_000
	settingsValue = "blue"
)

// cluster is the control plane as a user sees it. It has no garbage collector,
// whose watches would compete with the operator for the processors.
type cluster struct {
	plane    *controlplane.Plane
	client   client.WithWatch
	profiles string // a folder, or empty
}

func startCluster(ctx context.Context) (*cluster, error) {
	plane, err := controlplane.Start(ctx, controlplane.Options{CRDs: testapi.CRDs()[:1]})
	if err != nil {
		return nil, err
	}
	user := plane.Config()
	user.UserAgent = "user" // or the baselines, being this same program, would share its field manager
	c, err := client.NewWithWatch(user, client.Options{Scheme: scheme})
	if err != nil {
		return nil, errors.Join(err, plane.Stop())
	}
	return &cluster{plane: plane, client: c}, nil
}

// each calls do for 0 to n-1, a few at a time. A goroutine stops at its first error.
func each(n int, do func(i int) error) error {
	failures := make([]error, workers)
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := worker; i < n && failures[worker] == nil; i += workers {
				failures[worker] = do(i)
			}
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

func widget(i int) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("widget-%05d", i)}}
}

func (c *cluster) createAll(ctx context.Context, s scenario, value string) error {
	return each(s.objects, func(i int) error {
		w := widget(i)
		w.Spec.Value = value
		if s.shards > 0 {
			w.Labels = map[string]string{shardLabel: strconv.Itoa(int(crc32.ChecksumIEEE([]byte(w.Name)) % uint32(s.shards)))}
		}
		return c.client.Create(ctx, w)
	})
}

func (c *cluster) edit(ctx context.Context, w *testapi.Widget, value string) error {
	return c.client.Patch(ctx, w, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"value":%q}}`, value)))
}

func (c *cluster) deleteAll(ctx context.Context, s scenario) error {
	return each(s.objects, func(i int) error { return c.client.Delete(ctx, widget(i)) })
}

// createUnrelated makes the ConfigMaps that are there before the operator, the settings among them.
func (c *cluster) createUnrelated(ctx context.Context, n int) error {
	filler := strings.Repeat("x", unrelatedSize)
	return each(n, func(i int) error {
		name := fmt.Sprintf("unrelated-%d", i)
		if i == 0 {
			name = settingsKey.Name
		}
		return c.client.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{roleLabel: roleUnrelated}},
			Data:       map[string]string{valueKey: settingsValue, "filler": filler},
		})
	})
}

func (c *cluster) deleteConfigMaps(ctx context.Context, role string) error {
	return c.client.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(namespace), client.MatchingLabels{roleLabel: role})
}

func ready(w *testapi.Widget) bool {
	return w.Status.ObservedGeneration == w.Generation && w.Status.Value == w.Spec.Value && meta.IsStatusConditionTrue(w.Status.Conditions, "Ready")
}

// checkReady says what is wrong with the state that the operator should have reached.
func (c *cluster) checkReady(ctx context.Context, s scenario) error {
	var widgets testapi.WidgetList
	var found corev1.ConfigMapList
	if err := errors.Join(c.client.List(ctx, &widgets), c.client.List(ctx, &found, client.MatchingLabels{roleLabel: roleChild})); err != nil {
		return err
	}
	if len(widgets.Items) != s.objects || len(found.Items) != s.objects*s.children {
		return fmt.Errorf("there are %d objects and %d children, of %d and %d", len(widgets.Items), len(found.Items), s.objects, s.objects*s.children)
	}
	byName := map[string]corev1.ConfigMap{}
	for _, child := range found.Items {
		byName[child.Name] = child
	}
	for _, w := range widgets.Items {
		if !ready(&w) || !slices.Equal(w.Finalizers, []string{finalizer}) || s.track && w.Status.Note != settingsValue {
			return fmt.Errorf("%s has generation %d, finalizers %v and status %+v", w.Name, w.Generation, w.Finalizers, w.Status)
		}
		for i := range s.children {
			name := childOf(&w, i).Name
			if child := byName[name]; child.Data[valueKey] != w.Spec.Value || !metav1.IsControlledBy(&child, &w) {
				return fmt.Errorf("the child %s has data %v and owners %v", name, child.Data, child.OwnerReferences)
			}
		}
	}
	return nil
}

func (c *cluster) checkGone(ctx context.Context, _ scenario) error {
	var widgets testapi.WidgetList
	if err := c.client.List(ctx, &widgets, client.Limit(1)); err != nil || len(widgets.Items) == 0 {
		return err
	}
	return fmt.Errorf("%s is still there", widgets.Items[0].Name)
}
