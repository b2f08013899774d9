package observe_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/observe"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	widget    = testapi.Widget
	request   = ctrlkit.Request[*widget]
	observers = map[string]observe.Func[*widget]
	config    = map[string]any
)

const inStatus, inSpec = "status.observedConfig", "spec.observedConfig"

var errBoom = errors.New("boom")

// returns is an observer whose result is the given JSON.
func returns(text string, err error) observe.Func[*widget] {
	return func(context.Context, *request, config) (result config, _ error) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		return result, errors.Join(decoder.Decode(&result), err)
	}
}

// literal is a request for an object that has stored the given text.
func literal(stored string) *request {
	req := &request{Object: &widget{}, Recorder: events.NewFakeRecorder(16)}
	if stored != "" {
		req.Object.Status.ObservedConfig = &runtime.RawExtension{Raw: []byte(stored)}
	}
	return req
}

func pass(t *testing.T, req *request, all observers) (ctrlkit.Action, error) {
	return observe.Set[*widget]{Field: inStatus, Observers: all}.CreateOrUpdate(t.Context(), req)
}

// configOf returns the JSON in whichever field is set.
func configOf(w *widget) string {
	for _, raw := range []*runtime.RawExtension{w.Status.ObservedConfig, w.Spec.ObservedConfig} {
		if raw != nil {
			return string(raw.Raw)
		}
	}
	return ""
}

// degraded returns "status/reason: message".
func degraded(w *widget) string {
	if c := meta.FindStatusCondition(w.Status.Conditions, "ConfigObservationDegraded"); c != nil {
		return string(c.Status) + "/" + c.Reason + ": " + c.Message
	}
	return ""
}

const healthy = "False/Reconciled: "

func eventsOf(req *request) string {
	var all []string
	for recorded := req.Recorder.(*events.FakeRecorder).Events; len(recorded) > 0; {
		all = append(all, <-recorded)
	}
	return strings.Join(all, "\n")
}
