package children_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit"
)

// These tests tear down data and a last backup of it while the parent stays.

type funcs = ctrlkit.Funcs[*widget]

func stays(*widget) bool { return false }

func TestDataInAnotherClusterOutlastsABackupThatIsTornDownApartFromIt(t *testing.T) {
	for _, shape := range []string{"after its graph", "in a graph after its graph", "beside two sets"} {
		t.Run(shape, func(t *testing.T) {
			r, way, data := newRig(t), &access{far: spokeInMemory(t)}, objects{namespace("data")}
			db := step{Name: "db", Run: way.beside(named("db", data...)), After: []string{"access"}}
			backup := step{Name: "backup", BeforeDelete: behind(funcs{})}
			last := step{Name: "last", Run: r.graph(backup), TearDownIf: isOff, After: []string{"main"}}
			steps := []step{{Name: "main", Run: r.graph(way.step(), db)}, last}
			switch shape {
			case "after its graph":
				steps[1].Run, steps[1].BeforeDelete = nil, backup.BeforeDelete
			case "beside two sets":
				backup.After = []string{"switch"}
				steps = []step{way.step(), db, {Name: "web", Run: way.beside(named("web", there("a"))), After: db.After},
					{Name: "switch", Run: funcs{}, TearDownIf: isOff}, backup}
			}
			r.run(r.graph(steps...))
			p := r.ready(r.selected("p", ""))
			before := way.uids(data)
			r.setValue(p, "off")
			r.blocked(p, "the gate is shut")
			same(t, way.uids(data), before)
			r.openGate(p)
			r.Eventually("the Namespace has gone", func() bool { return way.uids(data) == "" })
		})
	}
}

func TestDataInAnotherClusterDoesNotWaitForABackupThatCannotNeedIt(t *testing.T) {
	for _, shape := range []string{"for the parent's deletion", "after the graph, and stays", "due, but in no order with one set", "one has finished, and one stays"} {
		t.Run(shape, func(t *testing.T) {
			r, way, data := newRig(t), &access{far: spokeInMemory(t)}, objects{namespace("data")}
			db := step{Name: "db", Run: way.through(named("db", data...)), After: []string{"access"}}
			steps := []step{{Name: "backup", BeforeDelete: funcs{}, After: []string{"main"}}, {Name: "main", Run: r.graph(way.step(), db)}}
			switch shape {
			case "after the graph, and stays":
				steps[0].TearDownIf = stays
			case "due, but in no order with one set":
				steps[0] = step{Name: "backup", BeforeDelete: behind(funcs{}), TearDownIf: isOff}
			case "one has finished, and one stays":
				steps = []step{way.step(), db, {Name: "web", Run: way.through(named("web", there("a"))), After: []string{"db"}},
					{Name: "backup", BeforeDelete: funcs{}, After: []string{"web"}}, {Name: "other", BeforeDelete: funcs{}, TearDownIf: stays}}
			}
			r.run(r.graph(steps...))
			p := r.ready(r.selected("p", ""))
			r.setValue(p, "off")
			r.Eventually("the access has gone", func() bool { return !way.isOpen.Load() })
			same(t, way.uids(data), "")
		})
	}
}

// backupShapes places a backup that is torn down with the value "off", after the step "before".
func backupShapes(r *rig, backup reconciler) map[string][]step {
	after, plain := []string{"before"}, step{Name: "inner", BeforeDelete: backup}
	switched := step{Name: "inner", BeforeDelete: backup, TearDownIf: isOff}
	return map[string][]step{
		"it has the switch":        {{Name: "backup", BeforeDelete: backup, TearDownIf: isOff, After: after}},
		"a step before has it":     {{Name: "db", Run: funcs{}, TearDownIf: isOff, After: after}, {Name: "backup", BeforeDelete: backup, After: []string{"db"}}},
		"its graph has it":         {{Name: "backup", Run: r.graph(plain), TearDownIf: isOff, After: after}},
		"it has it within a graph": {{Name: "backup", Run: r.graph(switched), After: after}},
		"its hidden graph has it":  {{Name: "backup", Run: hide(r.graph(plain)), TearDownIf: isOff, After: after}},
	}
}

// holdBackAFinishedBackup sets a value while the step before the backup is pending, and counts the backups once that is "off" again.
func holdBackAFinishedBackup(t *testing.T, shape, value string) int32 {
	t.Helper()
	r, backups := newRig(t), &atomic.Int32{}
	backup := funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
		backups.Add(1)
		return ctrlkit.Done(), nil
	}}
	before := funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		if req.Object.Spec.Size == 2 {
			return ctrlkit.Pending("it is busy", time.Hour), nil
		}
		return ctrlkit.Done(), nil
	}}
	r.run(r.graph(append(backupShapes(r, backup)[shape], step{Name: "before", Run: before})...))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.ready(p)
	r.patch(p, `{"spec":{"size":2,"value":%q}}`, value)
	r.blocked(p, "it is busy")
	r.patch(p, `{"spec":{"size":1,"value":"off"}}`)
	r.ready(p)
	return backups.Load()
}

func TestABackupThatIsOnlyHeldBackDoesNotRunAgain(t *testing.T) {
	for _, shape := range []string{"it has the switch", "a step before has it", "its graph has it", "it has it within a graph", "its hidden graph has it"} {
		t.Run(shape, func(t *testing.T) { same(t, holdBackAFinishedBackup(t, shape, "off"), 1) })
	}
}

func TestABackupRunsAgainIfItsTeardownIsCalledOffWhileItIsHeldBack(t *testing.T) {
	for _, shape := range []string{"it has the switch", "a step before has it", "its graph has it", "it has it within a graph", "its hidden graph has it"} {
		t.Run(shape, func(t *testing.T) { same(t, holdBackAFinishedBackup(t, shape, "on"), 2) })
	}
}

func TestABackupIsRefusedIfAStepHidesItsSwitch(t *testing.T) {
	r := newRig(t)
	inner := r.graph(step{Name: "backup", BeforeDelete: funcs{}, TearDownIf: isOff})
	r.run(r.graph(step{Name: "first", Run: funcs{}}, step{Name: "db", Run: hide(inner), After: []string{"first"}}))
	p := r.blocked(r.selected("p", ""), `in step "db/backup"`, "make that graph the step's Run")
	r.delete(p)
	r.Gone(p)
}

func TestABackupsSwitchMayBeHiddenWhereNoGraphHoldsItBackUnseen(t *testing.T) {
	for _, hidden := range []string{"with the whole graph", "in a step that comes after none"} {
		t.Run(hidden, func(t *testing.T) {
			r := newRig(t)
			inner := r.graph(step{Name: "backup", BeforeDelete: funcs{}, TearDownIf: isOff})
			if hidden == "with the whole graph" {
				r.run(hide(r.graph(step{Name: "first", Run: funcs{}}, step{Name: "db", Run: inner, After: []string{"first"}})))
			} else {
				r.run(r.graph(step{Name: "db", Run: hide(inner)}))
			}
			r.ready(r.selected("p", ""))
		})
	}
}
