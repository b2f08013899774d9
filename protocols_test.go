package ctrlkit_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// This file plays random stories against the protocols of holds and intents. Users (w0, ...) name
// Secrets (s0, ...) and other widgets (n0, ...), and each widget has a thing at a provider.

var (
	seedsInMemory = flag.Int("seeds", 20, "how many random stories of holds and intents to play in memory")
	seedsOnServer = flag.Int("server-seeds", 1, "the same on the real server")
)

const providerLag = 200 * time.Millisecond

// story is one run: the operator's processes, and an account of what they have done.
type story struct {
	*rig
	// script chooses what people do, and luck what happens to each request.
	script *rand.Rand
	shards map[string]*process
	calm   atomic.Bool
	late   sync.WaitGroup

	mu   sync.Mutex
	luck *rand.Rand
	// things holds when each object's thing was made.
	things map[types.UID]time.Time
	// using holds what a user has run with, and the generation of that run; ended the newest
	// generation that has finished a move or a Delete.
	using map[use]int64
	ended map[types.UID]int64
	// down holds the widgets whose Delete has begun, and downAt the generation at which it last did.
	down   map[types.UID]bool
	downAt map[types.UID]int64
	runs   int
}

type use struct {
	user, used types.UID
	name       string
}

type process struct {
	tap     *wire.Tap
	kill    func()
	release []func()
}

func (s *story) usedNamed(name string) client.Object {
	if strings.HasPrefix(name, "s") {
		return &corev1.Secret{ObjectMeta: s.Meta(name)}
	}
	return &widget{ObjectMeta: s.Meta(name)}
}

func (s *story) uidOf(name string) types.UID {
	obj := s.usedNamed(name)
	s.Check(client.IgnoreNotFound(s.Client().Get(context.Background(), client.ObjectKeyFromObject(obj), obj)))
	return obj.GetUID()
}

// noteRevival finds a widget that was released after a teardown, and has been edited since. It is like a new one, which
// may be used before its first call, since these users ask for no condition.
func (s *story) noteRevival(name string) {
	w, isWidget := s.usedNamed(name).(*widget)
	if !isWidget || s.Client().Get(context.Background(), client.ObjectKeyFromObject(w), w) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.Generation > s.downAt[w.UID] && w.Spec.Size == 0 && w.DeletionTimestamp == nil && !strings.Contains(w.Annotations[ledgerKey], `"teardown"`) {
		s.down[w.UID] = false
	}
}

// noteRun records that CreateOrUpdate runs. One that another process has overtaken is promised nothing.
func (s *story) noteRun(w *widget) {
	for name := range strings.FieldsSeq(w.Spec.Value) {
		used := s.uidOf(name)
		s.noteRevival(name)
		s.mu.Lock()
		if key := (use{w.UID, used, name}); w.Generation >= s.ended[w.UID] {
			s.runs++
			if s.using[key] = max(s.using[key], w.Generation); used == "" || s.down[used] {
				s.T.Errorf("%s runs without %s", w.Name, name)
			}
		}
		s.mu.Unlock()
	}
}

// noteEnd records that w has let go of all that it used before that generation.
func (s *story) noteEnd(w *widget, generation int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended[w.UID] = max(s.ended[w.UID], generation)
	for key, ranAt := range s.using {
		if key.user == w.UID && ranAt < generation {
			delete(s.using, key)
		}
	}
}

func (s *story) checkNothingInUseHasGone() {
	present := map[types.UID]bool{}
	s.mu.Lock()
	before := maps.Clone(s.using)
	s.mu.Unlock()
	for key := range before {
		present[s.uidOf(key.name)] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range before {
		if _, still := s.using[key]; still && (!present[key.used] || s.down[key.used]) {
			s.T.Errorf("%s is deleted while it is used", key.name)
		}
	}
}

func (s *story) reconciler(life context.Context) funcs {
	thing := external.Resource[*widget, bool]{
		Lag: 2 * providerLag,
		Find: func(_ context.Context, req *request) (bool, bool, error) {
			defer s.pause() // a slow answer gives the races room
			s.mu.Lock()
			defer s.mu.Unlock()
			made, exists := s.things[req.Object.UID]
			return true, exists && time.Since(made) >= providerLag, life.Err()
		},
		Create: func(ctx context.Context, req *request) error {
			s.pause()
			s.mu.Lock()
			defer s.mu.Unlock()
			if err := errors.Join(ctx.Err(), life.Err()); err != nil {
				return err
			}
			if _, exists := s.things[req.Object.UID]; exists {
				s.T.Errorf("%s has a second thing", req.Object.Name)
			}
			s.things[req.Object.UID] = time.Now()
			return nil
		},
		Destroy: func(_ context.Context, req *request, _ bool) (ctrlkit.Action, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.things, req.Object.UID)
			return ctrlkit.Done(), nil
		},
	}
	isDone := func(action ctrlkit.Action, err error) bool {
		_, pending := action.Pending()
		return err == nil && !pending
	}
	setDown := func(w *widget, down bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.down[w.UID], s.downAt[w.UID] = down, w.Generation
	}
	return funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			setDown(req.Object, false)
			s.noteRun(req.Object)
			action, err := thing.CreateOrUpdate(ctx, req)
			if isDone(action, err) {
				s.noteEnd(req.Object, req.Object.Generation)
			}
			return action, err
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			setDown(req.Object, true)
			s.checkNothingInUseHasGone()
			action, err := thing.Delete(ctx, req)
			if isDone(action, err) {
				s.noteEnd(req.Object, req.Object.Generation+1)
			}
			return action, err
		},
	}
}

// roll returns a number below n, or 0 once all is calm.
func (s *story) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calm.Load() {
		return 0
	}
	return s.luck.IntN(n)
}

func (s *story) pause() { time.Sleep(time.Duration(s.roll(4)*s.roll(4)) * 25 * time.Millisecond) }

// unreliable delays requests, loses replies, and lets writes land long after their sender has given up.
func (s *story) unreliable(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		// Discovery runs under a mutex, where a sleep would stop the fake clock.
		if !strings.Contains(req.URL.Path, "/widgets") && !strings.Contains(req.URL.Path, "/secrets") {
			return next.RoundTrip(req)
		}
		s.pause()
		defer s.pause()
		fate := s.roll(16)
		if req.Method != http.MethodPatch || fate < 14 {
			return next.RoundTrip(req)
		}
		body, err := io.ReadAll(req.Body)
		late, delay := req.Clone(context.Background()), time.Duration((fate-14)*s.roll(30))*100*time.Millisecond
		late.Body = io.NopCloser(bytes.NewReader(body))
		s.late.Go(func() {
			time.Sleep(delay)
			if reply, err := next.RoundTrip(late); err == nil {
				s.Check(reply.Body.Close())
			}
		})
		return nil, errors.Join(err, errors.New("the connection broke"))
	})
}

// launch starts a shard, or with no name the one process that sees everything.
func (s *story) launch(shard string) {
	cfg := usual()
	cfg.Scheme, cfg.Timeout, cfg.Backoff.Max = testapi.Scheme(), 3*time.Second, time.Second
	cfg.TearDownIf = func(w *widget) bool { return w.Spec.Size > 0 }
	for prefix, kind := range map[string]client.Object{"s": &corev1.Secret{}, "n": &widget{}} {
		cfg.Uses = append(cfg.Uses, ctrlkit.Use[*widget]{Kind: kind, Keys: func(w *widget) (keys []client.ObjectKey) {
			for name := range strings.FieldsSeq(w.Spec.Value) {
				if strings.HasPrefix(name, prefix) {
					keys = append(keys, client.ObjectKey{Name: name})
				}
			}
			return keys
		}})
	}
	if shard != "" {
		cfg = shardOf(shard, cfg)
		cfg.Namespaces = []string{s.Namespace}
	}
	life, die := context.WithCancel(context.Background())
	p, cluster := &process{tap: &wire.Tap{}}, rest.CopyConfig(s.Server)
	cluster.Wrap(s.unreliable)
	c, err := ctrlkit.Start(s.Context(), p.tap.WrapUntil(life, cluster), s.reconciler(life), cfg)
	s.Must(err)
	p.kill = func() {
		die()
		_ = c.Stop(life) // which gives its passes no time
		<-c.Done()
	}
	s.shards[shard] = p
}

func (s *story) catchUp() {
	for _, p := range s.shards {
		for _, release := range p.release {
			release()
		}
		p.release = nil
	}
}

func (s *story) pick(choices ...string) string { return choices[s.script.IntN(len(choices))] }

// delete has a precondition, or the server itself could lose a finalizer that races with it.
func (s *story) delete(obj client.Object) (gone bool) {
	if s.Client().Get(s.T.Context(), client.ObjectKeyFromObject(obj), obj) != nil {
		return true
	}
	_ = s.Client().Delete(s.T.Context(), obj, client.Preconditions{ResourceVersion: new(obj.GetResourceVersion())})
	return false
}

// step does one random thing. Many fail, since what they name comes and goes.
func (s *story) step(shards []string) {
	c, ctx, shard := s.Client(), s.T.Context(), s.pick(shards...)
	user, used := &widget{ObjectMeta: s.Meta(s.pick("w0", "w1", "w2"))}, s.usedNamed(s.pick("s0", "s1", "n0"))
	names := s.pick("", "s0", "s0", "s1", "n0", "n0", "s0 n0", "s0 s1")
	switch s.script.IntN(20) {
	case 0, 1, 2, 3:
		user.Labels, user.Spec = map[string]string{"shard": shard}, specOf(names)
		_ = c.Create(ctx, user)
	case 4, 5, 6, 7:
		used.SetLabels(map[string]string{"shard": shard})
		_ = c.Create(ctx, used)
	case 8, 9, 10:
		_ = c.Patch(ctx, user, mergePatch(`{"spec":{"value":%q}}`, names))
	case 11:
		s.delete(user)
	case 12:
		s.delete(used)
	case 13, 14:
		_ = c.Patch(ctx, &widget{ObjectMeta: s.Meta(s.pick(user.Name, "n0"))}, mergePatch(`{"spec":{"size":%s}}`, s.pick("0", "0", "1")))
	case 15:
		_ = c.Patch(ctx, user, mergePatch(`{"metadata":{"labels":{"shard":%q}}}`, shard))
	case 16:
		p := s.shards[shard]
		p.release = append(p.release, p.tap.Hold(s.pick("secrets", "widgets")))
	case 17:
		s.catchUp()
	case 18:
		s.shards[shard].kill()
		s.launch(shard)
	case 19:
		s.strip(user, s.pick(`"finalizers":null`, `"annotations":null`, `"finalizers":null,"annotations":null`))
	}
	time.Sleep(time.Duration(s.script.IntN(4)*s.script.IntN(4)) * 100 * time.Millisecond)
	s.checkNothingInUseHasGone()
}

// strip waits for a quiet moment, and then for the repair. Nothing can protect an object in between.
func (s *story) strip(user *widget, fields string) {
	s.calm.Store(true)
	defer s.calm.Store(false)
	s.catchUp()
	s.late.Wait()
	time.Sleep(7 * time.Second) // for the removers that have begun
	if s.Client().Get(s.T.Context(), client.ObjectKeyFromObject(user), user) != nil || user.DeletionTimestamp != nil || user.Spec.Size > 0 || len(user.Finalizers) == 0 {
		return
	}
	s.patch(user, `{"metadata":{%s}}`, fields)
	s.waitFor(user, func(w *widget) bool { return len(w.Finalizers) > 0 && w.Annotations[ledgerKey] != "" })
}

func play(r *rig, seed uint64, steps int, shards ...string) (runs int) {
	s := &story{
		rig: r, script: rand.New(rand.NewPCG(seed, 1)), luck: rand.New(rand.NewPCG(seed, 2)), shards: map[string]*process{},
		things: map[types.UID]time.Time{}, using: map[use]int64{}, ended: map[types.UID]int64{}, down: map[types.UID]bool{},
		downAt: map[types.UID]int64{},
	}
	defer s.late.Wait()
	for _, shard := range shards {
		s.launch(shard)
		defer func() { s.shards[shard].kill() }()
	}
	r.secret("s0")
	for i := 0; i < steps && !r.T.Failed(); i++ {
		s.step(shards)
	}
	s.calm.Store(true)
	s.catchUp()
	s.late.Wait()
	for _, name := range []string{"w0", "w1", "w2"} {
		r.Eventually(name+" has gone", func() bool { return s.delete(&widget{ObjectMeta: r.Meta(name)}) })
	}
	for _, name := range []string{"s0", "s1", "n0"} {
		r.Eventually(name+" has no hold and no mark", func() bool {
			used := s.usedNamed(name)
			return r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(used), used) != nil || !strings.Contains(fmt.Sprint(used.GetFinalizers(), used.GetAnnotations()), hold)
		})
		r.Eventually(name+" has gone", func() bool { return s.delete(s.usedNamed(name)) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.things) > 0 {
		r.T.Errorf("leaked: %v", s.things)
	}
	return s.runs
}

func TestInRandomStoriesNothingIsDeletedWhileUsedDoubledOrLeaked(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	t.Cleanup(func() {
		if t.Logf("users ran %d times with what they use", runs.Load()); runs.Load() == 0 && !t.Failed() {
			t.Error("no user got in")
		}
	})
	for seed := range uint64(*seedsInMemory) {
		t.Run(fmt.Sprint("two shards/", seed), func(t *testing.T) {
			onFakeClock(t, func(r *rig) { runs.Add(int64(play(r, seed, 80, "a", "b"))) })
		})
		t.Run(fmt.Sprint("one process/", seed), func(t *testing.T) {
			onFakeClock(t, func(r *rig) { runs.Add(int64(play(r, seed, 80, ""))) })
		})
	}
	for seed := range uint64(*seedsOnServer) {
		t.Run(fmt.Sprint("on the server/", seed), func(t *testing.T) { runs.Add(int64(play(newRig(t), seed, 40, "a", "b"))) })
	}
}
