package children

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/manifest"
)

// Parse returns the objects in YAML or JSON manifests, such as a rendered template or chart, as
// *unstructured.Unstructured for Desired. It reads them as ensure.Load reads one file, but no object is no error.
//
// It returns all the objects or none. A broken document, a missing kind or name, and two different
// objects of one name are errors that name the document. More than 128 MiB is refused.
func Parse(manifests []byte) ([]client.Object, error) {
	if len(manifests) > manifest.SizeLimit {
		return nil, fmt.Errorf("the manifests have %d bytes, and the limit is %d MiB: split them among several parents", len(manifests), manifest.SizeLimit>>20)
	}
	return new(manifest.Reader).Distinct("manifests", manifests)
}
