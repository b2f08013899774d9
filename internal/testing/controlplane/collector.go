package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// collector is kube-controller-manager, cut down to garbage collection and namespace deletion.
type collector struct {
	process *os.Process
	ended   chan struct{}
}

func (p *Plane) startCollector(ctx context.Context, others []string) error {
	kubeconfig := filepath.Join(p.dir, "admin.kubeconfig")
	if err := os.WriteFile(kubeconfig, p.kubeconfig, 0o600); err != nil {
		return err
	}
	program, err := p.reaper.adopt(p.binaries.ControllerManager)
	if err != nil {
		return err
	}
	var output tail
	cmd := exec.Command(program, "--kubeconfig="+kubeconfig,
		"--controllers="+strings.Join(append([]string{"garbagecollector", "namespace"}, others...), ","), "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=2000")
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan struct{})
	p.collector = &collector{process: cmd.Process, ended: ended}
	go func() {
		defer close(ended)
		defer cancel()
		_ = cmd.Wait() // the output says more than the exit code
	}()
	if err := p.awaitCollection(ctx); err != nil {
		return fmt.Errorf("%w; the last output of kube-controller-manager:\n%s", err, &output)
	}
	return nil
}

// awaitCollection leaves a piece of garbage and waits for it to go.
func (p *Plane) awaitCollection(ctx context.Context) error {
	core, err := corev1client.NewForConfig(p.admin)
	if err != nil {
		return err
	}
	configMaps := core.ConfigMaps(metav1.NamespaceDefault)
	garbage, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:            "garbage",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "absent"}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return poll(ctx, "the garbage collector", func(ctx context.Context) error {
		_, err := configMaps.Get(ctx, garbage.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("an object whose owner is gone still exists"), err)
	})
}

func (c *collector) stop() {
	if c == nil {
		return
	}
	_ = c.process.Kill() // fails only if it has already ended
	<-c.ended
}
