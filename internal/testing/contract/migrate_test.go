package contract

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func migrateWithAKill(t *testing.T, secondRelease string) {
	r := testenv.AloneOnServer(t)
	runEarlier(t, secondRelease, "TestFillWithControls", "", r.Namespace)
	user := func(name string) *metav1.PartialObjectMetadata {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: testapi.GroupVersion.String(), Kind: "Widget"}, ObjectMeta: r.Meta(name)}
	}
	setSpec := func(name, spec string) {
		r.Must(r.Client().Patch(t.Context(), user(name), client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	}
	setSpec("w3", `{"interval":"1d"}`) // which does not decode
	names := []string{"unseen"}
	for i := range 12 {
		names = append(names, fmt.Sprint("w", i))
	}
	// A Secret that lost its hold for even a moment would now be gone.
	for _, name := range names {
		r.Must(r.Client().Delete(t.Context(), &corev1.Secret{ObjectMeta: r.Meta("for-" + name)}))
	}
	noCreate := func() { t.Error("a second create") }
	awaitLedgers := func(names ...string) {
		for _, name := range names {
			testenv.Await(r, user(name), func(w *metav1.PartialObjectMetadata) bool {
				return strings.Contains(w.Annotations[ledger.Key("test.ctrlkit.dev/cleanup")], `"name":"for-`+name+`","state":"held"`)
			})
		}
	}

	life, kill := context.WithCancel(t.Context())
	defer kill()
	doomed := kittest.Connect(t, new(wire.Tap).WrapUntil(life, r.Config()), kittest.Options{Scheme: testapi.Scheme()})
	var writes atomic.Int32
	doomed.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.IsWrite() && writes.Add(1) >= 5 }, Times: -1, Before: kill})
	stop := startControls(t, doomed, r.Namespace, nil, noCreate)
	expect.Receive(t, "the kill", life.Done())
	stop()

	startControls(t, r.Cluster, r.Namespace, nil, noCreate)
	awaitLedgers(append([]string{"unseen"}, names[5:]...)...)
	setSpec("w3", `{"interval":null}`)
	for _, name := range names[1:4] {
		setSpec(name, `{"value":null}`)
	}
	awaitLedgers(names...)
	if touched := slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return q.Resource != "secrets" }); len(touched) > 0 {
		t.Errorf("the holds were written: %v", touched)
	}
	for _, name := range names[1:] {
		secret := testenv.Get(r, &corev1.Secret{ObjectMeta: r.Meta("for-" + name)})
		r.Must(r.Client().Delete(t.Context(), user(name)))
		r.Gone(secret)
	}
}
