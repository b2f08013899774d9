package ledger_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var (
	kind   = schema.GroupKind{Group: "example.com", Kind: "Machine"}
	book   = ledger.NewBook(kind, []string{"example.com/cleanup"})
	secret = ledger.Ref{Kind: "Secret", Namespace: "shop", Name: "login"}
)

func Example() {
	obj := &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}
	changes, _ := book.Changes(obj, &ledger.Ledger{Uses: []ledger.Claim{{Ref: secret, State: ledger.Held}}})
	changes.ApplyTo(obj)
	fmt.Println(obj.Annotations[ledger.Key("example.com/cleanup")])
	// Output: {"v":2,"of":{"kind":"Machine.example.com","ns":"shop","name":"web","uid":"1"},"uses":[{"kind":"Secret","ns":"shop","name":"login","state":"held"}]}
}

func store(t *testing.T, b ledger.Book, obj *metav1.ObjectMeta, l ledger.Ledger) *metav1.ObjectMeta {
	changes, err := b.Changes(obj, &l)
	expect.NoError(t, err)
	changes.ApplyTo(obj)
	return obj
}

func filled(t *testing.T) *metav1.ObjectMeta {
	return store(t, book, &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"},
		ledger.Ledger{Uses: []ledger.Claim{{Ref: secret, State: ledger.Held}}, Creates: map[string]ledger.Create{"": {}}})
}

// The text is stored in clusters, and must never change.
func TestEveryEntryIsReadAndWrittenAsFormat2HasIt(t *testing.T) {
	const text = `{"v":2,"of":{"kind":"Machine.example.com","ns":"shop","name":"web","uid":"1"},"formerUID":"0","unstarted":true,` +
		`"uses":[{"kind":"Secret","ns":"shop","name":"login","state":"carried"}],"dropped":[{"kind":"Secret","ns":"vault","name":"old"}],` +
		`"creates":{"/vm":{"pass":"P","until":"2027-01-01T10:00:30Z","returned":true,"failed":true,"restored":true}},"teardown":"7",` +
		`"sets":{"app":{"kinds":["apps/v1/Deployment"],"server":"https://spoke.example.com","givenUp":["local"]}},"restoredFrom":"0","deletion":"Orphan",` +
		`"beforeDelete":{"/backup":"finished","/notice":"begun"}}`
	want := ledger.Ledger{
		FormerUID: "0", Unstarted: true, Uses: []ledger.Claim{{Ref: secret, State: ledger.Carried}}, Teardown: "7", RestoredFrom: "0", Deletion: "Orphan",
		Dropped:      []ledger.Ref{{Kind: "Secret", Namespace: "vault", Name: "old"}},
		Creates:      map[string]ledger.Create{"/vm": {Pass: "P", Until: time.Date(2027, 1, 1, 10, 0, 30, 0, time.UTC), Returned: true, Failed: true, Restored: true}},
		Sets:         map[string]ledger.Set{"app": {Kinds: []string{"apps/v1/Deployment"}, Server: "https://spoke.example.com", GivenUp: []string{"local"}}},
		BeforeDelete: map[string]ledger.Progress{"/backup": ledger.Finished, "/notice": ledger.Begun},
	}
	obj := store(t, book, &metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}, want)
	if got := obj.Annotations[ledger.Key("example.com/cleanup")]; got != text {
		t.Errorf("written as %s", got)
	}
	if got, _, err := book.Read(obj); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read as %+v: %v", got, err)
	}
}

func TestACopyUnderAnotherNameIsVoid(t *testing.T) {
	for _, rename := range []func(*metav1.ObjectMeta){func(m *metav1.ObjectMeta) { m.Name = "copy" }, func(m *metav1.ObjectMeta) { m.Namespace = "copy" }} {
		obj := filled(t)
		rename(obj)
		if l, found, err := book.Read(obj); found || err != nil {
			t.Errorf("got %+v, %t, %v", l, found, err)
		}
	}
}

func TestARestoreKeepsTheUIDThatTheResourceMayBear(t *testing.T) {
	obj := filled(t)
	restore := func(uid, wantFormer types.UID) ledger.Ledger {
		obj.UID = uid
		l, _, err := book.Read(obj)
		if expect.NoError(t, err); l.FormerUID != wantFormer || !l.Creates[""].Restored || l.Uses[0].State != ledger.Carried {
			t.Errorf("as %s: %+v", uid, l)
		}
		store(t, book, obj, l)
		return l
	}
	restore("2", "1")
	found := restore("3", "1")
	found.SetCreate("", ledger.Create{})
	store(t, book, obj, found)
	restore("4", "3")
}

func TestALedgerFollowsAFormerFinalizer(t *testing.T) {
	obj, renamed := filled(t), ledger.NewBook(kind, []string{"example.com/new", "example.com/cleanup"})
	l, _, err := renamed.Read(obj)
	expect.NoError(t, err)
	if store(t, renamed, obj, l); len(obj.Annotations) != 1 || !strings.Contains(obj.Annotations[ledger.Key("example.com/new")], "login") {
		t.Errorf("got %v", obj.Annotations)
	}
}

func TestWhatCannotBeReadIsAnErrorThatQuotesNothing(t *testing.T) {
	key := ledger.Key("example.com/cleanup")
	good := filled(t).Annotations[key]
	for _, text := range []string{
		"", "null", "[]", "\x1b[31m", good + "\x1b", good[:len(good)-1], `{"v":2}`, strings.Replace(good, `"uid":"1"`, `"uid":"1; \u001b"`, 1),
		strings.Replace(good, "login", "../login", 1), strings.Replace(good, "held", "\\u001b", 1), strings.Replace(good, `"uses"`, `"\u001b"`, 1),
	} {
		obj := filled(t)
		obj.Annotations[key] = text
		if _, _, err := book.Read(obj); err == nil || strings.ContainsAny(err.Error(), "\x1b\\") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestALedgerPastTheLimitIsRefused(t *testing.T) {
	var l ledger.Ledger
	for i := range 2000 {
		l.Uses = append(l.Uses, ledger.Claim{Ref: ledger.Ref{Kind: "Secret", Name: fmt.Sprint(i)}, State: ledger.Held})
	}
	_, err := book.Changes(filled(t), &l)
	expect.Error(t, err, "the limit is 65536", "fewer than its 2000 objects")
}

func TestStripLeavesWhatAnObjectWithNoLedgerWouldGive(t *testing.T) {
	template := func(annotations map[string]any) map[string]any {
		metadata := map[string]any{}
		if annotations != nil {
			metadata["annotations"] = annotations
		}
		return map[string]any{"items": []any{map[string]any{"metadata": metadata}}}
	}
	for _, c := range [][2]map[string]any{
		{{ledger.Prefix + "1": "{}", ledger.HoldPrefix + "a-1": "7"}, nil},
		{{ledger.Prefix + "1": "{}", "team": "shop"}, {"team": "shop"}},
		{{}, {}},
	} {
		got := template(c[0])
		if ledger.Strip(got); !reflect.DeepEqual(got, template(c[1])) {
			t.Errorf("got %v, want %v", got, c[1])
		}
	}
}
