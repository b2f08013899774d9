package view

import (
	"context"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// synctest fails the test if the filter's goroutine is left blocked.
func TestAWatchStoppedWithAnEventUnderWayLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := watch.NewFake()
		stream, err := Bounded(&toolscache.ListWatch{WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.Filter(server, func(e watch.Event) (watch.Event, bool) { return e, true }), nil
		}}).WatchWithContext(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		server.Add(&metav1.PartialObjectMetadata{})
		stream.Stop()
		synctest.Wait()
		if _, open := <-stream.ResultChan(); open {
			t.Error("the event is still under way")
		}
	})
}
