package inspect_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/inspect"
)

func ExampleInstall() {
	ctx := context.Background()
	var options manager.Options

	page, shutdown, err := inspect.Install(ctx, inspect.Options{})
	if err != nil {
		panic(err)
	}
	defer shutdown(context.WithoutCancel(ctx)) //nolint:errcheck // only the last spans are at stake

	options.Metrics.ExtraHandlers = map[string]http.Handler{"/debug/passes": page}

	reply := httptest.NewRecorder()
	page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/debug/passes?format=json", nil))
	fmt.Print(reply.Body)
	// Output: {"objects":[],"matches":0,"offset":0,"states":null,"terminating":0,"dropped":{"departed":0,"healthy":0,"stuck":0}}
}
