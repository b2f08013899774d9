package validate_test

import (
	"math/rand"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/equality"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/defaults"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/prepare"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/validate"
)

// Validation follows pointers that it expects defaults to have set, so a gap between the two would panic.
func TestNonsenseIsDefaultedOnceAndJudgedWithoutAPanic(t *testing.T) {
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		if _, isObject := reflect.New(goType).Interface().(metav1.Object); !isObject || gvk.Version != "v1" && gvk.Version != "v2" {
			continue
		}
		filler := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), scheme.Codecs).NumElements(0, 2)
		var old runtime.Object
		refused := 0
		for i := range 18 {
			obj := reflect.New(goType).Interface().(runtime.Object)
			filler.NilChance(float64(1+i%9) / 10).Fill(obj)
			defaults.Set(obj)
			again := obj.DeepCopyObject()
			if defaults.Set(again); !equality.Semantic.DeepEqual(obj, again) {
				t.Fatalf("defaulting a %v again changed it", gvk)
			}
			prepare.Store(obj, old, &user.DefaultInfo{})
			if s, ok := obj.(*corev1.Service); ok {
				was, _ := old.(*corev1.Service)
				new(service.Pool).Allocate(s, was, false)
			}
			refused += len(validate.Object(obj, nil))
			if old != nil {
				refused += len(validate.Object(obj, old)) + len(validate.Status(obj, old, "status"))
			}
			old = obj
		}
		if gvk.Group == "batch" && refused == 0 {
			t.Errorf("no random %v was refused", gvk)
		}
	}
}
