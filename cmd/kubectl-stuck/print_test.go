package main

import (
	"encoding/json"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

const (
	controls = "\x1b\a\r\x7f\u009b\u202e\u2066\u2028\U000e0041"
	unruly   = "a" + controls + "\n→ b"
)

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	r := newRig(t)
	w := r.withLedger(r.Meta("a"), ledger.Ledger{Creates: map[string]ledger.Create{unruly: {}}})
	w.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: "False", Reason: "Odd", Message: unruly, LastTransitionTime: metav1.Now()}}
	r.Must(r.Client().Status().Update(t.Context(), w))
	r.remove(w, testenv.Create(r, &rbacv1.Role{ObjectMeta: r.Meta(unruly, foreign)}))

	for _, args := range [][]string{
		{"-n", r.Namespace}, {"-n", r.Namespace, "-o", "json"}, {"widgets", "--release", cleanup},
		{"role", unruly + "absent"}, {"--" + unruly}, {"roles", "--release", unruly},
	} {
		stdout, stderr, _ := r.try(args...)
		if all := stdout + stderr; strings.ContainsAny(all, controls) || strings.Contains(all, "\n→ b") || !strings.Contains(all, `\u202e`) {
			t.Errorf("%q printed %q", args, all)
		}
	}
	if got := r.report("widget/a").Items[0].Children[0].Condition.Message; got != unruly {
		t.Errorf("JSON has the message %q", got)
	}
}

func TestASuggestedCommandKeepsANameOneWord(t *testing.T) {
	r := newRig(t)
	role := testenv.Create(r, &rbacv1.Role{ObjectMeta: r.Meta("it's $HOME; two words", foreign)})
	r.remove(role)
	advice := r.report("roles").Items[0].Children[0].Advice
	out, err := r.shell(r.kubeconfig, advice[len(advice)-1].Command+" --yes")
	if err != nil {
		t.Fatal(err, out)
	}
	r.Gone(role)
}

func TestTheNamesInJSONStay(t *testing.T) {
	r := newRig(t)
	r.remove(r.secret("login", foreign))
	var parsed any
	r.Must(json.Unmarshal([]byte(r.stuck("secrets", "-ojson")), &parsed))
	compact, err := json.Marshal(parsed)
	r.Must(err)
	expect.Contains(t, string(compact), `{"items":[{"children":[{"advice":[{"text":`, `{"command":"kubectl stuck secrets/login -n `,
		`"cause":"Finalizer","finalizer":"`+foreign+`","managers":["`, `"type":"finalizer"`,
		`"object":{"apiVersion":"v1","deletionTimestamp":"`, `"kind":"Secret","name":"login","namespace":"`+r.Namespace)
	expect.Contains(t, r.stuck("pods", "-ojson"), `"items": []`, `"summary": "No pods are being deleted`)
}
