package memcluster

import (
	"strings"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/openapi"
)

// emptyOpenAPIV2 is a document in protobuf that states its version, "2.0", and no schemas. kubectl will
// not apply a List without one, and finding no schema it leaves validation to the server.
const emptyOpenAPIV2 = "\x0a\x03" + "2.0"

// describeSchemas answers the paths below /openapi.
func (c *Cluster) describeSchemas(path, accept string) (any, error) {
	if path == "v2" && strings.Contains(accept, "protobuf") {
		return []byte(emptyOpenAPIV2), nil
	}
	documents := map[string][]openapi.Resource{}
	for _, k := range c.kinds {
		if !k.action {
			at := openapi.Path(k.gvk.GroupVersion())
			documents[at] = append(documents[at], openapi.Resource{Kind: k.gvk, Plural: k.plural, Namespaced: !k.clusterScoped, Schema: k.declared, GoType: builtinScheme().AllKnownTypes()[k.gvk]})
		}
	}
	if path == "v3" {
		index := map[string]any{}
		for at := range documents {
			index[at] = map[string]string{"serverRelativeURL": "/openapi/v3/" + at}
		}
		return map[string]any{"paths": index}, nil
	}
	at, isV3 := strings.CutPrefix(path, "v3/")
	switch {
	case !isV3:
		return nil, unsupported("the path /openapi/%s; use /openapi/v3", path)
	case documents[at] == nil:
		return nil, errNoSuchPath
	}
	return openapi.Document(documents[at])
}
