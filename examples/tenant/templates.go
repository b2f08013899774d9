package main

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"text/template"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/children"
)

//go:embed templates
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	// A customer's text goes through quote, so that it stays one value and cannot add objects. YAML has all of Go's escapes.
	"quote":  func(text string) string { return fmt.Sprintf("%+q", text) },
	"digest": func(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) },
}).ParseFS(files, "templates/*.yaml"))

// values is what the templates see.
type values struct {
	*Tenant
	Namespace, Password string
}

func namespaceOf(tenant *Tenant) string { return "tenant-" + tenant.Name }

func render(name string, tenant *Tenant, password string) ([]client.Object, error) {
	var manifests bytes.Buffer
	if err := templates.ExecuteTemplate(&manifests, name+".yaml", values{tenant, namespaceOf(tenant), password}); err != nil {
		return nil, err
	}
	return children.Parse(manifests.Bytes())
}
