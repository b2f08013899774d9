package kittest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// impliedHost is in the URLs of the configurations that Manager makes. Nothing dials it.
const impliedHost = "webhooks.kittest.invalid"

// configurationKinds has the kind of configuration for each prefix of controller-runtime's paths.
var configurationKinds = map[string]string{"/mutate-": "MutatingWebhookConfiguration", "/validate-": "ValidatingWebhookConfiguration"}

// builtinScheme is not client-go's own Scheme, to which many projects add their kinds.
var builtinScheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	return scheme
})

func configurations(kind string) schema.GroupVersionResource {
	return admissionregistrationv1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s")
}

// A webhookRouter takes an in-memory cluster's calls of webhooks to the Manager that runs on it.
type webhookRouter struct {
	cluster    dynamic.Interface // neither recorded nor subject to faults
	server     atomic.Pointer[webhookServer]
	configured atomic.Bool
}

// allowAll answers for a webhook that is not to be called.
func allowAll() http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})}
}

func (r *webhookRouter) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	server := r.server.Load()
	if server == nil {
		// An operator may install configurations for a server that is no part of the test.
		body, err := io.ReadAll(req.Body)
		if err != nil || bytes.Contains(body, []byte(`"kind":"ConversionReview"`)) {
			return nil, errors.Join(err, errors.New("nothing serves it; run the operator with kittest.Manager, or use only the stored version"))
		}
		req = req.Clone(req.Context())
		req.Body = io.NopCloser(bytes.NewReader(body))
		return serve(allowAll(), req), nil
	}
	switch superseded, err := r.superseded(req); {
	case err != nil:
		return nil, err
	case superseded:
		return serve(allowAll(), req), nil
	case server.operator.Err() != nil:
		if server, err = server.standby.webhooks(); err != nil {
			return nil, err
		}
	}
	// A step's writes take no time, so a webhook that reads a cache would never find the one before.
	run.AwaitEvents()
	// The handler is the operator's code, even where it answers a step.
	ctx, cancel := context.WithCancel(server.operator)
	defer cancel()
	defer context.AfterFunc(req.Context(), cancel)()
	return serve(server.mux, req.WithContext(ctx)), nil
}

// superseded reports whether req comes from an implied configuration, and the test has its own for that path.
func (r *webhookRouter) superseded(req *http.Request) (bool, error) {
	for prefix, kind := range configurationKinds {
		if req.URL.Host != impliedHost || !strings.HasPrefix(req.URL.Path, prefix) {
			continue
		}
		list, err := r.cluster.Resource(configurations(kind)).List(req.Context(), metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		return slices.ContainsFunc(list.Items, func(c unstructured.Unstructured) bool { return namesPath(c, req.URL.Path) }), nil
	}
	return false, nil
}

func namesPath(configuration unstructured.Unstructured, want string) bool {
	hooks, _ := configuration.Object["webhooks"].([]any)
	return slices.ContainsFunc(hooks, func(hook any) bool {
		fields, _ := hook.(map[string]any)
		servicePath, _, _ := unstructured.NestedString(fields, "clientConfig", "service", "path")
		address, _, _ := unstructured.NestedString(fields, "clientConfig", "url")
		u, err := url.Parse(address)
		return servicePath == want || (err == nil && u.Host != impliedHost && path.Clean(u.Path) == want)
	})
}

// configure makes the cluster call the webhooks of custom kinds, as kubebuilder's manifests would by default.
func (r *webhookRouter) configure(ctx context.Context, server *webhookServer, mgr manager.Manager) error {
	if r.configured.Load() {
		return nil // by the operator before a crash
	}
	for gvk := range mgr.GetScheme().AllKnownTypes() {
		suffix := strings.ReplaceAll(gvk.Group, ".", "-") + "-" + gvk.Version + "-" + strings.ToLower(gvk.Kind)
		admits, converts := server.serves("/mutate-"+suffix) || server.serves("/validate-"+suffix), server.serves("/convert") && isHub(mgr, gvk)
		if (!admits && !converts) || builtinScheme().IsGroupRegistered(gvk.Group) {
			continue
		}
		mapping, err := mgr.GetRESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
		if meta.IsNoMatchError(err) {
			continue // the test does not use this kind
		}
		for prefix, kind := range configurationKinds {
			if err == nil && server.serves(prefix+suffix) {
				err = r.admitBy(ctx, kind, prefix+suffix, mapping.Resource)
			}
		}
		if err == nil && converts {
			err = r.convertByWebhook(ctx, mapping.Resource.GroupResource())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", gvk.Kind, err)
		}
	}
	r.configured.Store(true)
	return nil
}

func isHub(mgr manager.Manager, gvk schema.GroupVersionKind) bool {
	obj, err := mgr.GetScheme().New(gvk)
	if _, hub := obj.(interface{ Hub() }); err != nil || !hub {
		return false
	}
	convertible, _ := conversion.IsConvertible(mgr.GetScheme(), obj) // the builder has refused a kind for which this fails
	return convertible
}

func (r *webhookRouter) admitBy(ctx context.Context, kind, path string, resource schema.GroupVersionResource) error {
	configuration := &unstructured.Unstructured{Object: map[string]any{"webhooks": []any{map[string]any{
		"name":                    path[1:] + "." + impliedHost,
		"clientConfig":            map[string]any{"url": "https://" + impliedHost + path},
		"admissionReviewVersions": []any{"v1"},
		"sideEffects":             "None",
		"failurePolicy":           "Fail",
		"rules": []any{map[string]any{
			"operations": []any{"CREATE", "UPDATE"},
			"apiGroups":  []any{resource.Group}, "apiVersions": []any{resource.Version}, "resources": []any{resource.Resource},
		}},
	}}}}
	configuration.SetGroupVersionKind(admissionregistrationv1.SchemeGroupVersion.WithKind(kind))
	configuration.SetName("kittest-" + path[1:])
	_, err := r.cluster.Resource(configurations(kind)).Create(ctx, configuration, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

// convertByWebhook does what kustomize would to a CRD in config/crd/bases.
func (r *webhookRouter) convertByWebhook(ctx context.Context, resource schema.GroupResource) error {
	const patch = `{"spec":{"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],` +
		`"clientConfig":{"service":null,"url":"https://` + impliedHost + `/convert"}}}}}`
	crds := r.cluster.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	_, err := crds.Patch(ctx, resource.String(), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
