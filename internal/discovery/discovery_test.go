package discovery

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

func TestAKindIsUnservedOnlyIfEveryVersionSaysSo(t *testing.T) {
	const group = "/apis/example.com"
	versions := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}, {Version: "v2"}}}
	gadgets := metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: "gadgets", Kind: "Gadget"}}}
	others := metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: "others", Kind: "Other"}}}
	for name, c := range map[string]struct {
		group     string
		resources map[string]metav1.APIResourceList
		down      string
		want      string
	}{
		"a group that is gone":        {group: "gone.example.com"},
		"a group with other kinds":    {group: "example.com", resources: map[string]metav1.APIResourceList{group + "/v1": others}},
		"a later version":             {group: "example.com", resources: map[string]metav1.APIResourceList{group + "/v1": others, group + "/v2": gadgets}, want: "v2"},
		"two versions":                {group: "example.com", resources: map[string]metav1.APIResourceList{group + "/v1": gadgets, group + "/v2": gadgets}, want: "v1 v2"},
		"the core group":              {resources: map[string]metav1.APIResourceList{"/api/v1": gadgets}, want: "v1"},
		"a group that cannot be read": {group: "example.com", down: group},
		"a version that is down":      {group: "example.com", down: group + "/v2"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				switch list, served := c.resources[req.URL.Path]; {
				case req.URL.Path == c.down:
					w.WriteHeader(http.StatusServiceUnavailable)
				case req.URL.Path == group:
					_ = json.NewEncoder(w).Encode(versions)
				case served:
					_ = json.NewEncoder(w).Encode(list)
				default:
					http.NotFound(w, req)
				}
			}))
			defer server.Close()
			access, err := New(&rest.Config{Host: server.URL}, server.Client())
			if err != nil {
				t.Fatal(err)
			}
			got, err := access.ServedAt(t.Context(), schema.GroupKind{Group: c.group, Kind: "Gadget"})
			if strings.Join(got, " ") != c.want || (err != nil) != (c.down != "") {
				t.Errorf("got %q, %v; want %q, and an error only if the server is down", got, err, c.want)
			}
		})
	}
}
