package kittest_test

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the heap is small, and collecting it under -race is slow
	testenv.Main(m)
}

var (
	scheme  = testapi.Scheme()
	options = kittest.Options{Scheme: scheme, CRDs: testapi.CRDs()[:1]}
)

// onBoth runs one test body in memory, on a fake clock, and on a real server.
func onBoth(t *testing.T, body func(t *testing.T, c *kittest.Cluster, namespace string)) {
	t.Parallel()
	t.Run("in memory", func(t *testing.T) {
		inMemory(t, func(t *testing.T, c *kittest.Cluster) { body(t, c, testenv.Namespace(t, c)) })
	})
	t.Run("real", func(t *testing.T) {
		c, namespace := testenv.New(t)
		body(t, c, namespace)
	})
}

func inMemory(t *testing.T, body func(t *testing.T, c *kittest.Cluster)) {
	synctest.Test(t, func(t *testing.T) { body(t, kittest.InMemory(t, options)) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t testing.TB, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func widget(namespace, name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// spy is a test that may fail.
type spy struct {
	testing.TB
	mu       sync.Mutex
	output   strings.Builder
	failed   bool
	skipped  bool
	cleanups []func()
}

// spyOn runs body and its cleanups.
func spyOn(t *testing.T, body func(testing.TB)) *spy {
	s := &spy{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { body(s) })
	wg.Wait()
	for i := len(s.cleanups) - 1; i >= 0; i-- {
		s.cleanups[i]()
	}
	return s
}

func wantFailure(t *testing.T, body func(testing.TB), wants ...string) {
	t.Helper()
	s := spyOn(t, body)
	if !s.Failed() {
		t.Errorf("the test passed, want a failure with %q", wants)
	}
	wantText(t, s.output.String(), wants...)
}

func (s *spy) Logf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(&s.output, format+"\n", args...)
}

func (s *spy) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = true
}

func (s *spy) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *spy) Skipf(format string, args ...any) {
	s.Logf(format, args...)
	s.skipped = true
	runtime.Goexit()
}

func (s *spy) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }
func (s *spy) Cleanup(f func())  { s.cleanups = append(s.cleanups, f) }
