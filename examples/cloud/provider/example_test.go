package provider_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"time"

	"github.com/ctrlkit/ctrlkit/examples/cloud/provider"
)

func Example() {
	server := httptest.NewServer(&provider.Cloud{Token: "t", CreateTime: time.Hour})
	defer server.Close()
	cloud := provider.Client{URL: server.URL, HTTP: server.Client(), Token: "t"}
	network, err := cloud.Create(context.Background(), provider.Networks, "", "mine")
	fmt.Println(network.ID, network.Ready, err)
	// Output: net-0001 false <nil>
}
