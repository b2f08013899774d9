package wire_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestNothingPassesACutLineInEitherDirection(t *testing.T) {
	for stored, fault := range []func(cut func()) wire.Fault{
		func(cut func()) wire.Fault { return wire.Fault{Match: wire.Request.IsWrite, Before: cut} },
		func(cut func()) wire.Fault { return wire.Fault{Match: wire.Request.IsWrite, After: cut} },
	} {
		synctest.Test(t, func(t *testing.T) {
			server, err := memcluster.New(memcluster.Options{})
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			var tap wire.Tap
			life, cut := context.WithCancel(t.Context())
			defer cut()
			tapped := corev1client.NewForConfigOrDie(tap.WrapUntil(life, server.Config())).ConfigMaps("default")
			direct := corev1client.NewForConfigOrDie(server.Config()).ConfigMaps("default")
			events, err := tapped.Watch(t.Context(), metav1.ListOptions{})
			if err != nil {
				t.Fatal(err)
			}
			defer events.Stop()

			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}
			release := tap.Hold("configmaps")
			tap.Inject(fault(cut))
			for range 2 {
				if _, err := tapped.Create(t.Context(), object, metav1.CreateOptions{}); !errors.Is(err, wire.ErrCut) {
					t.Errorf("got %v, want a cut line", err)
				}
			}
			if list, err := direct.List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) != stored {
				t.Errorf("got %v and %v, want %d objects", list, err, stored)
			}
			release()
			synctest.Wait()
			select {
			case event := <-events.ResultChan():
				t.Errorf("the watch delivered %v", event)
			default:
			}
		})
	}
}

func TestEventsOfOneInstantComeInCommitOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, err := memcluster.New(memcluster.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		tap := wire.Tap{Repeatable: true}
		core := corev1client.NewForConfigOrDie(tap.Wrap(server.Config()))
		namespaces, arrivals := []string{"default", "kube-public"}, make(chan string, 20)
		for _, namespace := range namespaces {
			events, err := core.ConfigMaps(namespace).Watch(t.Context(), metav1.ListOptions{})
			if err != nil {
				t.Fatal(err)
			}
			defer events.Stop()
			go func() {
				for event := range events.ResultChan() {
					if object, ok := event.Object.(*corev1.ConfigMap); ok {
						arrivals <- object.Name
					}
				}
			}()
		}
		for i := range cap(arrivals) {
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}}
			if _, err := core.ConfigMaps(namespaces[i%3%2]).Create(t.Context(), object, metav1.CreateOptions{}); err != nil {
				t.Fatal(err)
			}
		}
		if synctest.Wait(); len(arrivals) > 0 {
			t.Error("an event came before the instant was over")
		}
		for i := range cap(arrivals) {
			if got := <-arrivals; got != strconv.Itoa(i) {
				t.Errorf("event %d is for %s", i, got)
			}
		}
	})
}
