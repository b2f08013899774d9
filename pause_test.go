package ctrlkit_test

import (
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAPausedObjectGetsNoCallAndKeepsItsFinalizer(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Name, cfg.PauseIf = r.Namespace, func(w *widget) bool { return w.Spec.Value == "paused" }
	start(r, funcs{}, cfg)
	isPaused := func(part string) func(*widget) bool {
		return func(w *widget) bool {
			c := conditionOf(w, "Paused")
			return c.Status == "True" && strings.Contains(c.Message, part)
		}
	}
	born := testenv.Create(r, &widget{ObjectMeta: r.Meta("born-paused"), Spec: specOf("paused")})
	r.wantFinalizers(r.waitFor(born, isPaused("")))
	r.wantCalls("born-paused")

	w := r.ready(r.widget("a"))
	r.setValue(w, "paused")
	if paused := r.waitFor(w, isPaused("")); readiness(paused) != readiness(w) || paused.Status.ObservedGeneration != w.Generation {
		t.Errorf("the outcome has changed: %+v", paused.Status)
	}
	r.setValue(w, "resumed")
	if resumed := r.ready(w); conditionOf(resumed, "Paused").Type != "" {
		t.Errorf("it still shows as paused: %+v", resumed.Status)
	}
	r.setValue(w, "paused")
	r.remove(w)
	r.waitFor(w, isPaused("holds up its deletion"))
	r.warning("a", "Paused")
	r.waitSeries(map[string]float64{"ctrlkit_finalizer_waiting_objects": 1})
	r.wantCalls("a", "create", "create")
	r.setValue(w, "resumed")
	r.Gone(w)
}

func TestAPanicInAQuestionReleasesNothing(t *testing.T) {
	for name, edit := range map[string]func(*config, func(*widget)){
		"PauseIf": func(cfg *config, ask func(*widget)) { cfg.PauseIf = func(w *widget) bool { ask(w); return false } },
		"WakeIf": func(cfg *config, ask func(*widget)) {
			cfg.WakeIf = func(_, w *widget) bool { ask(w); return false }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, cfg := newRig(t), usual()
			edit(&cfg, func(w *widget) {
				if w.Spec.Value == "panic" {
					panic("in " + name)
				}
			})
			start(r, funcs{}, cfg)
			w := r.ready(r.widget("a"))
			r.setValue(w, "panic")
			if name == "WakeIf" {
				r.wantFinalizers(r.ready(w), ours) // the update counts
				return
			}
			r.remove(w)
			r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, "panic: in PauseIf")
			r.wantCalls("a", "create")
		})
	}
}
