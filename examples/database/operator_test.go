//go:build unix

package main

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestStepsGoUpInOrderAndComeDownInReverse(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.create(r.shop())

	r.waitUnready(db, "shop-migrate is not ready")
	session := r.mustLogin()
	_, err := session.Exec(t.Context(), db.Spec.Migration.Args[2])
	must(t, err)
	if r.exists(r.deployment()) || !r.exists(r.service()) {
		t.Fatal("while the migration runs, want the Service and no Deployment")
	}
	job := r.completeJob()
	r.waitUnready(db, "deployment: ")
	app := r.rollOut()
	r.waitReady(db)
	for _, pod := range []corev1.PodTemplateSpec{job.Spec.Template, app.Spec.Template} {
		if name := pod.Spec.Containers[0].EnvFrom[0].SecretRef.Name; name != r.secret().Name {
			t.Errorf("a pod gets its login from the Secret %q", name)
		}
	}

	const hold, release = `{"metadata":{"finalizers":["example.com/hold"]}}`, `{"metadata":{"finalizers":null}}`
	held := []client.Object{app, job, r.secret()}
	for _, child := range held {
		r.patch(child, hold)
	}
	r.delete(db)
	for i, child := range held {
		r.waitUnready(db, child.GetName()+" is being deleted")
		for _, later := range held[i+1:] {
			if !r.exists(later) || later.GetDeletionTimestamp() != nil {
				t.Fatalf("%s was deleted before %s had gone", later.GetName(), child.GetName())
			}
		}
		if _, last := child.(*corev1.Secret); last {
			r.wantInPostgres() // although session is still open
		} else {
			r.wantInPostgres("database shop", "role shop")
		}
		r.patch(child, release)
	}
	kittest.WaitGone(t, r.Cluster, db)
	if r.exists(r.service()) {
		t.Error("the Service outlived its Database")
	}
}

func TestDeletionWaitsForPostgresAndSaysWhy(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.readyShop()
	password := kittest.WaitFor(t, r.Cluster, r.secret(), nil).Data[passwordKey]

	r.pg.Stop()
	r.delete(db)
	stuck := r.waitUnready(db, `step "database": connect to PostgreSQL`)
	t.Logf("%+v", *meta.FindStatusCondition(stuck.Status.Conditions, "Ready"))
	if !r.exists(r.secret()) {
		t.Error("the Secret went before the role")
	}
	var events eventsv1.EventList
	eventually(t, "a warning", func() bool {
		must(t, r.Client().List(t.Context(), &events, client.InNamespace(r.namespace)))
		return slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool { return strings.Contains(e.Note, "connect to PostgreSQL") })
	})

	r.pg.Start()
	kittest.WaitGone(t, r.Cluster, db)
	r.wantInPostgres()

	var traces strings.Builder
	for _, span := range spans.Ended() {
		fmt.Fprintln(&traces, span.Name(), span.Status(), attributesOf(span), span.Events())
	}
	for where, text := range map[string]string{
		"status": fmt.Sprint(stuck), "events": events.String(), "spans": traces.String(), "log": r.log.String(), "PostgreSQL's log": r.pg.Log(),
	} {
		for _, secret := range []string{string(password), base64.StdEncoding.EncodeToString(password)} {
			if strings.Contains(text, secret) {
				t.Errorf("the generated password is in the %s", where)
			}
		}
		// The test itself has sent that one to the server, in a statement.
		if where != "PostgreSQL's log" && (strings.Contains(text, r.pg.Password()) || !strings.Contains(text, "connect to PostgreSQL")) {
			t.Errorf("want the failure, and not the administrator's password, in the %s", where)
		}
	}
}

func TestANameThatLooksLikeSQLStaysAName(t *testing.T) {
	const name = `a"; DROP ROLE x; --`
	r := newRig(t)
	r.pg.Exec("CREATE ROLE x")
	r.operate()
	db := r.waitReady(r.create(r.bare("shop", name)))
	r.wantInPostgres("database "+name, "role "+name, "role x")
	r.mustLogin()
	r.delete(db)
	kittest.WaitGone(t, r.Cluster, db)
	r.wantInPostgres("role x")
}

func TestRetainedDataGoesToNoNamesakeUntilItIsHandedOver(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.waitReady(r.create(r.bare("shop", "shop")))
	_, err := r.mustLogin().Exec(t.Context(), "CREATE TABLE orders (id int)")
	must(t, err)
	r.patch(db, `{"spec":{"deletionPolicy":"Retain"}}`)
	r.pg.Stop() // retaining needs no server
	r.delete(db)
	kittest.WaitGone(t, r.Cluster, db)
	r.pg.Start()

	namesake := r.waitUnready(r.create(r.bare("shop", "shop")), "was not made for this object")
	if _, err := r.login(); err == nil {
		t.Error("the namesake's Secret opens the database")
	}
	r.delete(namesake)
	kittest.WaitGone(t, r.Cluster, namesake)
	r.wantInPostgres("database shop", "role shop")

	heir := r.create(r.bare("shop", "shop"))
	mark := fmt.Sprintf("Database %s/shop %s", r.namespace, heir.UID)
	r.pg.Exec("COMMENT ON ROLE shop IS '"+mark+"'", "COMMENT ON DATABASE shop IS '"+mark+"'")
	r.waitReady(heir)
	_, err = r.mustLogin().Exec(t.Context(), "SELECT FROM orders")
	must(t, err)
}

func TestThePasswordIsGeneratedOnceAndARestartWritesNothing(t *testing.T) {
	r := newRig(t)
	stop := r.operate()
	r.waitReady(r.create(r.bare("first", "first"))) // so that the watches have started
	release := r.HoldWatches("secrets")
	db := r.readyShop()
	release()
	stop()
	var writes []string
	for _, w := range r.Writes() {
		if w.Name == r.secret().Name {
			writes = append(writes, w.String())
		}
	}
	if len(writes) != 1 {
		t.Errorf("want one write of the Secret, got %q", writes)
	}

	before, passes := len(r.Writes()), len(passesOf(db))
	stop = r.operate()
	eventually(t, "a pass after the restart", func() bool { return len(passesOf(db)) > passes })
	stop()
	if writes := r.Writes()[before:]; len(writes) > 0 {
		t.Errorf("the restart wrote %v", writes)
	}
	r.mustLogin()
}

func TestANewPasswordReachesTheRoleAndTheAppButRunsNoMigration(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.readyShop()
	job := kittest.WaitFor(t, r.Cluster, r.job(), nil)
	for _, rotate := range []func(){
		func() { r.patch(r.secret(), `{"stringData":{"PGPASSWORD":"chosen'; DROP ROLE x; --"}}`) },
		func() { r.delete(r.secret()) },
	} {
		old := string(kittest.WaitFor(t, r.Cluster, r.secret(), nil).Data[passwordKey])
		rotate()
		r.waitUnready(db, "deployment: ")
		r.rollOut()
		r.waitReady(db)
		r.mustLogin()
		if _, err := r.pg.Login("shop", old, "shop"); err == nil {
			t.Error("the old password still works")
		}
	}
	if kittest.WaitFor(t, r.Cluster, r.job(), nil).UID != job.UID {
		t.Error("the migration ran again")
	}
}

func TestTheAppChangesOnlyAfterItsMigration(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.readyShop()
	r.patch(db, `{"spec":{"migration":{"image":"v2"},"app":{"image":"v2"}}}`)
	failed := r.failJob()
	db = r.waitUnready(db, "shop-migrate has failed")
	if !meta.IsStatusConditionTrue(db.Status.Conditions, "Provisioned") || !meta.IsStatusConditionFalse(db.Status.Conditions, "Migrated") {
		t.Errorf("want Provisioned and not Migrated, got %+v", db.Status.Conditions)
	}
	if kittest.WaitFor(t, r.Cluster, r.deployment(), nil).Generation != 1 {
		t.Fatal("the app changed although its migration failed")
	}

	must(t, r.Client().Delete(t.Context(), failed, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	r.completeJob()
	if image := r.rollOut().Spec.Template.Spec.Containers[0].Image; image != "v2" {
		t.Errorf("the app runs %s", image)
	}
	r.waitReady(db)

	r.patch(db, `{"spec":{"migration":null,"app":null}}`)
	r.waitReady(db)
	if r.exists(r.job()) || r.exists(r.deployment()) || r.exists(r.service()) {
		t.Error("a workload outlived its part of the spec")
	}
	r.mustLogin()
}

func TestADatabaseThatIsMadeAnewIsMigratedAgain(t *testing.T) {
	r := newRig(t)
	r.operate()
	db := r.readyShop()
	first := kittest.WaitFor(t, r.Cluster, r.job(), nil)
	r.pg.Exec("DROP DATABASE shop")
	r.patch(db, `{"metadata":{"annotations":{"look":"now"}}}`)
	kittest.WaitFor(t, r.Cluster, r.job(), func(job *batchv1.Job) bool { return job.UID != first.UID })
	r.mustLogin()
}

func TestADeletedNamespaceTakesItsDatabasesAlong(t *testing.T) {
	r := newRig(t)
	stop := r.operate()
	db := r.readyShop()
	stop()
	r.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.namespace}})
	kittest.WaitGone(t, r.Cluster, r.secret())
	r.operate()
	kittest.WaitGone(t, r.Cluster, db)
	r.wantInPostgres()
}

func TestTheServerRefusesWhatCouldNotWork(t *testing.T) {
	t.Parallel()
	r := connect(t)
	longest := r.create(r.bare(strings.Repeat("n", 55), strings.Repeat("é", 31)+"z"))
	longest.Spec.Name = "renamed"
	for want, err := range map[string]error{
		"cannot be renamed":     r.Client().Update(t.Context(), longest),
		"only 63 bytes":         r.Client().Create(t.Context(), r.bare("a", strings.Repeat("é", 32))),
		"should match":          r.Client().Create(t.Context(), r.bare("b", "a\x00b")),
		"at least 1":            r.Client().Create(t.Context(), r.bare("c", "")),
		"use no dot":            r.Client().Create(t.Context(), r.bare("d.e", "d")),
		"at most 55 characters": r.Client().Create(t.Context(), r.bare(strings.Repeat("n", 56), "e")),
	} {
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}
