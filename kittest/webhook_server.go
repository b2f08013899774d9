package kittest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// A webhookServer is a manager's webhook.Server that listens nowhere. A webhookRouter calls its handlers.
type webhookServer struct {
	operator context.Context // it serves until this ends
	mux      *http.ServeMux
	standby  *standby // takes over then

	mu    sync.Mutex
	paths map[string]bool
}

func newWebhookServer(operator context.Context) *webhookServer {
	return &webhookServer{operator: operator, mux: http.NewServeMux(), paths: map[string]bool{}}
}

func (s *webhookServer) NeedLeaderElection() bool        { return false }
func (s *webhookServer) StartedChecker() healthz.Checker { return healthz.Ping }
func (s *webhookServer) WebhookMux() *http.ServeMux      { return s.mux }

func (s *webhookServer) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (s *webhookServer) Register(path string, hook http.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mux.Handle(path, hook)
	s.paths[path] = true
}

func (s *webhookServer) serves(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.paths[path]
}

// connect puts the webhooks in the cluster's path, if there are any.
func (s *webhookServer) connect(ctx context.Context, cluster *rest.Config, mgr manager.Manager) error {
	s.mu.Lock()
	none := len(s.paths) == 0
	s.mu.Unlock()
	memory, inMemory := cluster.Transport.(memoryTransport)
	switch {
	case none:
		return nil
	case !inMemory:
		return errors.New("only the clusters of InMemory and Explore can call the webhooks of kittest.Manager, which have no socket; " +
			"on any other, register none")
	}
	if previous := memory.webhooks.server.Swap(s); previous != nil {
		previous.standby.dismiss()
	}
	if err := memory.webhooks.configure(ctx, s, mgr); err != nil {
		return fmt.Errorf("configuring the webhooks: %w", err)
	}
	return nil
}
