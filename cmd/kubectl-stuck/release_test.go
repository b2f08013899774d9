package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

func TestAReleaseSparesLiveObjectsOtherNamespacesAndOtherFinalizers(t *testing.T) {
	r := newRig(t)
	shared, own := r.secret("shared", widgetHold), r.secret("own", widgetHold, foreign)
	both := r.using(secretKind, "shared")
	both.Uses = append(both.Uses, r.using(secretKind, "own").Uses...)
	leaving, live := r.withLedger(r.Meta("leaving", foreign), both), r.withLedger(r.Meta("live"), r.using(secretKind, "shared"))
	far := r.withLedger(metav1.ObjectMeta{Namespace: testenv.Namespace(t, r.Cluster), Name: "far"}, ledger.Ledger{})
	r.remove(leaving, far)

	expect.Contains(t, r.stuck("widgets", "--release", cleanup), "still waits for "+foreign, "/shared stays", "/own comes off", "It stays on 1 that is not being deleted")
	if got := *r.report("widgets", "--release", cleanup, "--yes").Release; got != (outcome{Finalizer: cleanup, Selected: 1, Released: 1, Live: 1}) {
		t.Errorf("got %+v", got)
	}
	r.wantFinalizers(leaving, foreign)
	r.wantFinalizers(own, foreign)
	r.wantFinalizers(live, cleanup)
	r.wantFinalizers(shared, widgetHold)
	r.wantFinalizers(far, cleanup)

	r.refuses("widget/live --yes --release "+cleanup, "is being deleted", "--include-live")
	expect.Contains(t, r.stuck("widgets", "--release", cleanup, "--include-live", "--yes"), "/live stays")
	r.wantFinalizers(live)
	r.wantFinalizers(shared)
}

func TestAPlanTellsOfAllThatTheLedgerHas(t *testing.T) {
	r := newRig(t)
	w := r.withLedger(r.Meta("a"), ledger.Ledger{
		FormerUID: "before-the-restore",
		Creates:   map[string]ledger.Create{"/bucket": {}},
		Sets:      map[string]ledger.Set{"web": {Kinds: []string{"apps/v1/Deployment"}}, "edge": {Kinds: []string{"v1/Service"}, Server: "https://edge.invalid"}},
	})
	r.remove(w)
	expect.Contains(t, r.stuck("widgets", "--release", cleanup), "the garbage collector deletes what it owns", "the step /bucket is left behind", "or before-the-restore",
		`set "web" (apps/v1/Deployment)`, "left behind, in the cluster https://edge.invalid", "ctrlkit.dev/parent-uid="+string(w.UID), "1 external resource, 2 sets of children")
	// The totals are of everything, and what is done is told in full.
	expect.Contains(t, r.stuck("widgets", "--release", cleanup, "--limit=1"), "and 3 more", "1 external resource, 2 sets of children")
	expect.Contains(t, r.stuck("widgets", "--release", cleanup, "--limit=1", "--yes"), "/bucket", `"web"`, `"edge"`)
}

func TestAHoldIsReleasedOnlyIfNoLedgerNamesItsObject(t *testing.T) {
	r := newRig(t)
	used, leftOver := r.secret("used", widgetHold), r.secret("left-over", widgetHold)
	r.withLedger(r.Meta("user"), r.using(secretKind, "used"))
	r.remove(used, leftOver)
	r.refuses("secrets --yes --release "+widgetHold, "still used by Widget "+r.Namespace+"/user")
	r.wantCauses(r.report("secret/left-over"), causeHold)
	r.stuck("secret/left-over", "--release", widgetHold, "--yes")
	r.Gone(leftOver)
	r.wantFinalizers(used, widgetHold)
}

func TestAReleaseThatFailsSaysSoAndKeepsTheLedger(t *testing.T) {
	r := newRig(t)
	r.secret("login", widgetHold)
	w := r.withLedger(r.Meta("a"), r.using(secretKind, "login"))
	r.remove(w)
	user := testenv.User(t, r.Cluster, r.Namespace, rbacv1.PolicyRule{APIGroups: []string{testapi.GroupVersion.Group}, Resources: []string{"widgets"}, Verbs: []string{"get", "list", "patch"}})
	r.refuses("widgets --yes --release "+cleanup+" --as "+user.Impersonate.UserName, "in other namespaces")
	testenv.Grant(t, r.Cluster, user, "", rbacv1.PolicyRule{APIGroups: []string{testapi.GroupVersion.Group}, Resources: []string{"widgets"}, Verbs: []string{"list"}})
	stdout, stderr, code := r.try("widgets", "--release", cleanup, "--yes", "--as", user.Impersonate.UserName)
	if code != 1 {
		t.Errorf("the exit code is %d", code)
	}
	expect.Contains(t, stdout, "off 0 of 1 object")
	expect.Contains(t, stderr, "safe to run again", "take the hold off Secret", "forbidden")
	r.wantFinalizers(w, cleanup)
	for _, req := range r.requests() {
		if req.Method != http.MethodGet && !req.URL.Query().Has("dryRun") {
			t.Errorf("the plugin sent %s %s", req.Method, req.URL)
		}
	}
}

func TestNoHoldComesOffWhileANeighbourWithoutALedgerStays(t *testing.T) {
	r := newRig(t)
	testenv.Create(r, &widget{ObjectMeta: r.Meta("old", cleanup)})
	r.remove(r.withLedger(r.Meta("new"), r.using(secretKind, "login")))
	r.refuses("widgets --release "+cleanup, "/old stays, and has no ledger")
}

func TestAUserThatCannotBeReleasedKeepsItsHolds(t *testing.T) {
	r := newRig(t)
	login := r.secret("login", widgetHold)
	w := r.withLedger(r.Meta("a"), r.using(secretKind, "login"))
	r.remove(w, login)
	user := testenv.User(t, r.Cluster, r.Namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "patch"}})
	testenv.Grant(t, r.Cluster, user, "", rbacv1.PolicyRule{APIGroups: []string{testapi.GroupVersion.Group}, Resources: []string{"widgets"}, Verbs: []string{"get", "list"}})
	_, stderr, _ := r.try("widgets", "--release", cleanup, "--yes", "--as", user.Impersonate.UserName)
	expect.Contains(t, stderr, "forbidden")
	r.wantFinalizers(login, widgetHold)
}

func TestAHeldObjectIsReleasedOnlyWithItsUser(t *testing.T) {
	r := newRig(t)
	network, subnet := r.withLedger(r.Meta("network", widgetHold), ledger.Ledger{}), r.withLedger(r.Meta("subnet"), r.using(widgetKind, "network"))
	r.remove(network)
	r.refuses("widgets --yes --release "+cleanup, "would lose its cleanup and still be stuck")
	r.remove(subnet)
	expect.Contains(t, r.stuck("widgets", "--release", cleanup, "--yes"), "/network goes")
	r.Gone(network)
}

func TestALedgerOfALaterReleaseStillNamesWhatItsObjectUses(t *testing.T) {
	r, kind := rigForKind(t, "Later", ""), schema.GroupKind{Group: "example.com", Kind: "Later"}
	hold := uses.HoldNames(kind, []string{cleanup})[0]
	login, w := r.secret("login", hold), testenv.Create(r, &widget{ObjectMeta: r.Meta("a", cleanup)})
	changes, err := ledger.NewBook(kind, []string{cleanup}).Changes(w, new(r.using(secretKind, "login")))
	r.Must(err)
	changes.ApplyTo(w)
	w.Annotations[ledger.Key(cleanup)] = strings.Replace(w.Annotations[ledger.Key(cleanup)], `{"v":2,`, `{"v":2,"newEntry":true,`, 1)
	r.Must(r.Client().Update(t.Context(), w))
	r.remove(login)
	r.refuses("secrets --yes --release "+hold, "still used by")
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestNothingIsReleasedUntilThePlanIsPrinted(t *testing.T) {
	r := newRig(t)
	w := r.withLedger(r.Meta("a"), ledger.Ledger{})
	r.remove(w)
	run(t.Context(), []string{"--kubeconfig", r.kubeconfig, "widgets", "--release", cleanup, "--yes"}, brokenPipe{}, io.Discard)
	r.wantFinalizers(w, cleanup)
}
